"""Building a search's parts from the settings, once. Nothing else in ``search`` reads an option."""

import math
from typing import Any, NamedTuple

from gymnasium import spaces

from fragile_plan.envs.base import Environment
from fragile_plan.models.base import KeyedModel, Model
from fragile_plan.models.choose import is_puzzle, make_model
from fragile_plan.models.dt import ConstantDt, DtSampler
from fragile_plan.models.policy import PolicyModel
from fragile_plan.population.selection import Selection, Sparing
from fragile_plan.population.traits import Traits
from fragile_plan.population.walkers import NO_LIMIT, Walkers
from fragile_plan.runs.settings import Settings, warn_unused
from fragile_plan.search.learnt_value import FollowLeaders, LearntValue
from fragile_plan.search.restarts import Backtracker, Restarts
from fragile_plan.search.value import Critic

# Simulator steps between selections. Selecting at every step kills all who pay now to gain later.
_STEPS_BETWEEN_CLONING = 2
# Draws of which the best is a walker's companion, so that good walkers multiply quickly.
_RIVALS = 4
# Moves for which a line may go on apart from the best. It bounds the tree on a long run.
_OLDEST_SPLIT = 128


class Parts(NamedTuple):
    """What a search for paths is made of."""

    model: Model
    dt: DtSampler | None  # Draws the steps of each move, or None if the model does.
    walkers: Walkers
    selection: Selection  # Decides who clones.
    learnt: LearntValue | None  # Added to the returns for selection alone, since it is rough.
    critic: Critic | None  # Added to the returns for ranking too.
    restarts: type[Restarts]  # Built at the start of each search.
    clone_epochs: int  # The fewest epochs between selections.
    clone_steps: int  # The fewest simulator steps between them.
    oldest_split: int  # Moves for which a line may go on apart from the best.
    share_moves: bool  # Walkers that make one discrete move from one node share its simulation.
    prune_tree: bool  # The tree drops the lines that died out.


def make_walkers(
    settings: Settings, kind: type[Walkers] = Walkers, traits: Traits | None = None
) -> Walkers:
    return kind(
        1,
        {},
        {},
        settings.reward_scale,
        settings.distance_scale,
        settings.accumulate_rewards,
        distance_function=settings.distance_function,
        ignore_clone=settings.ignore_clone,
        minimize=settings.minimize,
        n_rivals=settings.n_rivals or (1 if settings.preset == "classic" else _RIVALS),
        niching=settings.niching,
        scale_observs=settings.scale_observs,
        recycle_finished=settings.recycle_finished,
        seed=settings.seed,
        traits=traits,
    )


def make_parts(
    env: Environment,
    model: Any,
    settings: Settings,
    kind: type[Walkers] = Walkers,
    traits: Traits | None = None,
) -> Parts:
    """Return the parts of one search. Several searches of a run may share their ``traits``."""
    built = make_model(model, env, settings.hold_actions)
    # A model of the user's own sets its own dt, unless the option overrides it.
    built_in = isinstance(built, KeyedModel) and type(built).propose is not Model.propose
    walkers = make_walkers(settings, kind, traits or Traits(is_puzzle(env)))
    selection, learnt = walkers.selection, None
    if settings.learn_value and settings.accumulate_rewards:
        learnt = LearntValue()
        if settings.follow_leaders:
            selection = FollowLeaders(walkers, built, learnt)
    # A policy is run at the pace at which it was trained, and its own line is never given up.
    if follows_policy := isinstance(built, PolicyModel):
        selection = Sparing(selection, 1)
    every_step = settings.preset == "classic" or walkers.traits.puzzle or settings.clone_interval
    ends_lines = settings.niching and settings.cloning and settings.prune_tree
    final = env.final_rewards if env.has_final_rewards else None
    appraisal = settings.critic, final, settings.gamma if settings.accumulate_rewards else None
    return Parts(
        model=built,
        dt=settings.dt
        or (ConstantDt(1 if follows_policy else env.default_dt) if built_in else None),
        walkers=walkers,
        selection=selection,
        learnt=learnt,
        critic=Critic(*appraisal) if any(part is not None for part in appraisal) else None,
        restarts=Backtracker if settings.backtrack else Restarts,
        clone_epochs=(settings.clone_interval or 1) if settings.cloning else NO_LIMIT,
        clone_steps=1 if every_step else _STEPS_BETWEEN_CLONING,
        oldest_split=_OLDEST_SPLIT if ends_lines else NO_LIMIT,
        share_moves=settings.share_moves and not settings.ignore_clone,
        prune_tree=settings.prune_tree,
    )


def explores(settings: Settings, model: Any) -> bool | None:
    """Return whether to keep an archive of places, or None to let the rewards decide."""
    if settings.explore is not None or settings.cell_function is not None:
        return settings.explore is not False
    # Each of these says how the user wants walkers to be moved or selected.
    guides = model, settings.critic, settings.gamma, settings.ignore_clone
    usual = settings.preset != "classic" and settings.accumulate_rewards and settings.cloning
    return None if usual and all(guide is None for guide in guides) else False


def default_size(env: Environment, settings: Settings, dt: DtSampler | None) -> int:
    size = min(256, env.default_samples_per_step // 2)
    # A small budget must still pay for a path of some length.
    moves = (settings.max_samples or NO_LIMIT) // (dt.max_dt if dt else 1)
    return settings.n_walkers or max(1, min(size, math.isqrt(moves)))


def warn_of_cancelled(env: Environment, model: Any, settings: Settings) -> None:
    learning = ("learn_value", "follow_leaders", "pool_moves")
    # This takes away what is on by default, which nobody would expect.
    if settings.ignore_clone and settings.share_moves:
        names = ["share_moves"] * isinstance(env.action_space, spaces.Discrete)
        warn_unused(names, "with ignore_clone", "Pass False to silence this.")
    selecting = ("clone_interval", "n_rivals", "niching", "scale_observs", "distance_function")
    for applies, cause, cancelled in (
        (not settings.accumulate_rewards, "accumulate_rewards=False", (*learning, "gamma")),
        (settings.critic is not None, "a critic", ("pool_moves",)),
        (not settings.learn_value, "learn_value=False", ("follow_leaders",)),
        (not settings.cloning, "cloning=False", (*selecting, "follow_leaders")),
        (settings.distance_function is not None, "a distance_function", ("scale_observs",)),
        (settings.explore is False, "explore=False", ("cell_function",)),
        (model is not None, "a model", ("hold_actions",)),
        (not getattr(settings, "average_chance", True), "average_chance=False", ("pool_moves",)),
    ):
        if applies:
            warn_unused(settings.asked_for(cancelled), f"with {cause}")
