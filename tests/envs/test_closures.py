"""A change to any value that JAX has compiled into a search is noticed."""

import dataclasses
import types

import pytest

from fragile_plan.envs.closures import FrozenValues

pytest.importorskip("jax")


def notices(functions, change):
    frozen = FrozenValues(functions)

    def have_changed():
        # JAX traces a function only once, so each trial is a new one.
        return frozen.have_changed(lambda x: [function(x) for function in functions], 1.0)

    have_changed()
    assert not have_changed()
    change()
    return have_changed()


@pytest.mark.parametrize("name", ["mass", "goal"])
def test_two_functions_read_different_members_of_one_module(name):
    settings = types.ModuleType("settings")
    vars(settings).update(mass=2.0, goal=3.0)
    functions = [lambda x: x * settings.mass, lambda x: x - settings.goal]
    assert notices(functions, lambda: setattr(settings, name, 5.0))


def test_an_object_with_slots():
    @dataclasses.dataclass(slots=True)
    class Task:
        goal: float

    task = Task(3.0)
    assert notices([lambda x: x - task.goal], lambda: setattr(task, "goal", 5.0))


@pytest.mark.parametrize("decorate", [staticmethod, classmethod, property])
def test_a_value_that_only_a_decorated_method_reads(decorate):
    goals = [3.0]

    class Task:
        goal = decorate(lambda *_: goals[-1])

    task = Task()

    def cost(x):
        return x - (task.goal() if callable(task.goal) else task.goal)

    assert notices([cost], lambda: goals.append(5.0))
