"""Building a search's parts from the settings, once, so that its epochs read no option."""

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
from fragile_plan.population.user_selection import UserSelection
from fragile_plan.population.walkers import NO_LIMIT, Walkers
from fragile_plan.runs.settings import Settings, warn_unused
from fragile_plan.search.cells import CellFunction
from fragile_plan.search.leaders import FollowLeaders
from fragile_plan.search.learnt_value import LearntValue
from fragile_plan.search.restarts import Backtracker, Restarts
from fragile_plan.search.value import Critic

# Simulator steps between selections. Selecting at every step kills all who pay now to gain later.
_STEPS_BETWEEN_CLONING = 2
# Draws of which the best is a walker's companion, so that good walkers multiply quickly.
_RIVALS = 4
# Moves for which a line may go on apart from the best. It bounds the tree on a long run.
_OLDEST_SPLIT = 128
# A Swarm's default size and length follow the environment's planning budget, which is low where
# steps are dear, up to limits at which a quick simulator is done within a second or so.
_WALKERS_PER_SAMPLE = 0.5
_MOST_WALKERS = 256
_EPOCHS_PER_SAMPLE = 4
_MOST_EPOCHS = 1000

# The options of the built-in selection, which one of the user's own replaces.
_SCORING = (
    "reward_scale",
    "distance_scale",
    "distance_function",
    "n_rivals",
    "niching",
    "scale_observs",
    "follow_leaders",
)
# Those that say how the swarm moves and selects, which an archive has no use for.
_STEERING = (
    *_SCORING,
    "cloning",
    "clone_interval",
    "learn_value",
    "hold_actions",
    "share_moves",
    "recycle_finished",
    "backtrack",
)


class Parts(NamedTuple):
    """What a search for paths is made of."""

    seed: int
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
    explores: bool | None  # Whether to keep an archive of places, or None to let rewards decide.
    cell_function: CellFunction | None  # Tells the archive's places apart, unless it is to learn.
    swarm_goes_first: bool  # The first turn is the swarm's, even where an archive is due at once.
    guesses_deaths: bool  # A dead walker's plan may yet be the best.

    @property
    def backtracks(self) -> bool:
        return self.restarts is not Restarts


def make_parts(
    env: Environment,
    model: Any,
    settings: Settings,
    kind: type[Walkers] = Walkers,
    traits: Traits | None = None,
) -> Parts:
    """Return the parts of one search. Several searches of a run may share their ``traits``."""
    built = make_model(model, env, settings.hold_actions)
    walkers = make_walkers(settings, kind, traits or Traits(is_puzzle(env)))
    learnt = LearntValue() if settings.learn_value and settings.accumulate_rewards else None
    every_step = settings.preset == "classic" or walkers.traits.puzzle or settings.clone_interval
    uses_niches = settings.niching and settings.cloning and settings.selection is None
    has_own_rule = settings.selection is not None or settings.distance_function is not None
    return Parts(
        seed=settings.seed,
        model=built,
        dt=settings.dt or _default_dt(env, built),
        walkers=walkers,
        selection=_make_selection(settings, walkers, built, learnt),
        learnt=learnt,
        critic=_make_critic(env, settings),
        restarts=Backtracker if settings.backtrack else Restarts,
        clone_epochs=(settings.clone_interval or 1) if settings.cloning else NO_LIMIT,
        clone_steps=1 if every_step else _STEPS_BETWEEN_CLONING,
        oldest_split=_OLDEST_SPLIT if uses_niches and settings.prune_tree else NO_LIMIT,
        share_moves=settings.share_moves and not settings.differs("ignore_clone"),
        prune_tree=settings.prune_tree,
        explores=explores(settings, model),
        cell_function=settings.cell_function,
        swarm_goes_first=has_own_rule and settings.cloning,
        guesses_deaths=env.unwrapped.guesses_deaths,
    )


def make_walkers(
    settings: Settings, kind: type[Walkers] = Walkers, traits: Traits | None = None
) -> Walkers:
    """Return one placeholder of a walker, which selects as the settings say."""
    walkers = kind(
        n_walkers=1,
        env_state_params={},
        model_state_params={},
        reward_scale=settings.reward_scale,
        distance_scale=settings.distance_scale,
        accumulate_rewards=settings.accumulate_rewards,
        distance_function=settings.distance_function,
        ignore_clone=settings.ignore_clone,
        minimize=settings.minimize,
        n_rivals=settings.n_rivals or _usual_rivals(settings),
        niching=settings.niching,
        scale_observs=settings.scale_observs,
        recycle_finished=settings.recycle_finished,
        seed=settings.seed,
        traits=traits,
    )
    if settings.selection is not None:
        walkers.selection = UserSelection(settings.selection)
    return walkers


def _usual_rivals(settings: Settings) -> int:
    return 1 if settings.preset == "classic" else _RIVALS


def _discount(settings: Settings) -> float | None:
    """Return ``gamma``, or None where it changes nothing."""
    is_idle = settings.gamma == 1 and settings.critic is None
    return None if is_idle or not settings.accumulate_rewards else settings.gamma


def _default_dt(env: Environment, model: Model) -> DtSampler | None:
    """Return the sampler for a model that draws no ``dt``, or None for one of the user's own."""
    if not isinstance(model, KeyedModel) or type(model).propose is Model.propose:
        return None
    # A policy is run at the pace at which it was trained.
    return ConstantDt(1 if isinstance(model, PolicyModel) else env.default_dt)


def _make_selection(
    settings: Settings, walkers: Walkers, model: Model, learnt: LearntValue | None
) -> Selection:
    selection = walkers.selection
    if learnt and settings.follow_leaders and settings.selection is None:
        selection = FollowLeaders(walkers, model, learnt)
    if isinstance(model, PolicyModel):  # The policy's own line is never given up.
        selection = Sparing(selection, 1)
    return selection


def _make_critic(env: Environment, settings: Settings) -> Critic | None:
    final_rewards = env.final_rewards if env.has_final_rewards else None
    gamma = _discount(settings)
    if settings.critic is None and final_rewards is None and gamma is None:
        return None
    return Critic(settings.critic, final_rewards, gamma, env=env)


def explores(settings: Settings, model: Any) -> bool | None:
    """Return whether to keep an archive of places, or None to let the rewards decide."""
    if settings.explore is not None:
        return settings.explore
    if settings.cell_function is not None:
        return True
    # Each of these says how the user wants walkers to be moved or selected.
    only_discounts = not settings.critic and _discount(settings) is not None
    is_guided = model is not None or only_discounts or settings.differs("ignore_clone")
    is_usual = settings.preset != "classic" and settings.accumulate_rewards
    return None if is_usual and not is_guided else False


def default_size(env: Environment, settings: Settings, dt: DtSampler | None) -> int:
    """Return the number of walkers in a ``Swarm``."""
    if settings.n_walkers:
        return settings.n_walkers
    size = min(int(_WALKERS_PER_SAMPLE * env.default_samples_per_step), _MOST_WALKERS)
    if settings.max_samples:  # A small budget must still pay for a path of some length.
        moves = settings.max_samples // (dt.max_dt if dt else 1)
        size = min(size, math.isqrt(moves))
    return max(size, 1)


def default_epochs(env: Environment) -> int:
    """Return the epochs of a ``Swarm`` that was given no stop."""
    return min(_EPOCHS_PER_SAMPLE * env.default_samples_per_step, _MOST_EPOCHS)


def warn_of_cancelled(env: Environment, model: Any, settings: Settings) -> None:
    """Warn of each option that the user set, and that another one leaves without effect."""

    def cancel(cause: str, *names: str) -> None:
        warn_unused(settings.asked_for(names), f"with {cause}")

    # This takes away what is on by default, which nobody would expect.
    is_discrete = isinstance(env.action_space, spaces.Discrete)
    if settings.differs("ignore_clone") and settings.share_moves and is_discrete:
        warn_unused(["share_moves"], "with ignore_clone", "Pass False to silence this.")
    if not settings.accumulate_rewards:
        cancel("accumulate_rewards=False", "learn_value", "follow_leaders", "pool_moves", "gamma")
    if settings.critic is not None:
        cancel("a critic", "pool_moves")
    if not settings.learn_value:
        cancel("learn_value=False", "follow_leaders")
    if not settings.cloning:
        cancel("cloning=False", *_SCORING, "selection", "clone_interval", "learn_value")
    elif settings.selection is not None:
        cancel("a selection", *_SCORING)
    elif not settings.distance_scale:
        cancel("distance_scale=0", "distance_function", "scale_observs")
    elif settings.distance_function is not None:
        cancel("a distance_function", "scale_observs")
    if settings.explore is False:
        cancel("explore=False", "cell_function")
    if model is not None:
        cancel("a model", "hold_actions")
    if not getattr(settings, "average_chance", True):
        cancel("average_chance=False", "pool_moves")


def warn_of_idle_swarm(settings: Settings) -> None:
    """After a run in which an archive made every move, name the options that it had no use for."""
    usual = Settings(preset=settings.preset).as_options()
    # A puzzle's swarm selects in every epoch.
    usual |= {"n_rivals": _usual_rivals(settings), "clone_interval": 1}
    changed = [name for name in _STEERING if getattr(settings, name) not in (None, usual[name])]
    cause = "on this run, in which the archive of places made every move"
    warn_unused(changed, cause, "Pass explore=False to leave it to the swarm.")
