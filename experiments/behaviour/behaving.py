"""`behave`: the whole battery on one agent, in one scene."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from navprobe.agents.evaluation import evaluate, evaluation_episodes
from navprobe.agents.interface import as_agent
from navprobe.common.errors import InputError, require_known, require_number
from navprobe.common.files import write_json
from navprobe.envs.scene import Scene
from navprobe.envs.stack import StandIn, get_measured_stack
from navprobe.envs.task import SceneId
from navprobe.envs.vector_env import NavigationVectorEnv
from navprobe.experiments.behaviour.battery import TESTS, Setting
from navprobe.experiments.behaviour.trials import Trial, bearing_on, play
from navprobe.experiments.results import Results
from navprobe.experiments.training import log
from navprobe.probes.drawing.plotting import Chart, write_table
from navprobe.probes.monitor import ProbeMonitor
from navprobe.probes.remapping import remapping, unit_stability
from navprobe.probes.scores import NotComputable

TRIANGLE = "triangle"
FILES = ("results.json", "episodes.csv", "report.html")
_OWN_KEYS = ("format", "scene", "steps", "layer", "beyond_reward", "tests", "skipped", "remapping")
Edit = Callable[[Scene], Scene]


class Behaviour(Results):
    """What `navprobe behave` finds. Each test's entry has the agent's scores after the edit.

    :ivar trials: By test, with its `changed` scene and every path.
    :ivar triangle: See `ProbeMonitor.triangle_test`.
    :ivar units: A row for each unit under each test: how alike its two maps are.
    """

    def __init__(self, **facts: Any) -> None:
        super().__init__(format=1, **facts, tests={}, skipped={}, remapping={})
        self.trials: dict[str, Trial] = {}
        self.triangle: pd.DataFrame | None = None
        self.units = pd.DataFrame()

    @property
    def sentences(self) -> dict[str, str]:
        """One for each test, whether it was run or skipped."""
        from navprobe.experiments.reports.behaviour_page import triangle_sentence

        said = {name: trial.sentence for name, trial in self.trials.items()}
        said |= {TRIANGLE: triangle_sentence(self)} if self.triangle is not None else {}
        return said | {name: f"Skipped: {reason}." for name, reason in self["skipped"].items()}

    @property
    def episodes(self) -> pd.DataFrame:
        """A row for each episode of each test."""
        tables = {name: trial.episodes for name, trial in self.trials.items()}
        return pd.concat(tables, names=["test"]).reset_index(0) if tables else pd.DataFrame()

    def _draw(self) -> dict[str, Chart]:
        from navprobe.experiments.reports.behaviour_page import behaviour_charts

        return behaviour_charts(self)

    def write(self, folder: Path, title: str) -> None:
        from navprobe.experiments.reports.behaviour_page import write_behaviour_page

        for name, table in (("episodes", self.episodes), ("units", self.units)):
            if len(table):
                write_table(folder / f"{name}.csv", table)
        write_behaviour_page(folder, title, self)
        write_json(folder / "results.json", self)


def behave(
    agent: Any,
    env: Any,
    tests: Sequence[str] | Mapping[str, Edit] = (),
    *,
    episodes: int = 1000,
    seed: int = 0,
    layer: str | None = None,
    encoder: Any = None,
    monitor: Callable[[Any], ProbeMonitor] | None = None,
) -> Behaviour:
    """Play the same episodes before and after each of a battery of edits.

    For example:

        behave(run.agent, gym.make("NavProbe/Points-v0"), ["detour"]).sentences["detour"]

    :param agent: Anything that `evaluate` takes.
    :param env: With one scene, and no wrapper on its views or actions.
    :param tests: Names, such as "detour" or "triangle"; by default all. Or your own, by name, as
        functions from a scene to an edit of it.
    :param episodes: At most this many are played, of which each test takes those that it bears on.
    :param layer: For remapping and the triangle. By default the one that probes read.
    :param encoder: That of a room, if it is not a default one.
    :param monitor: Makes the `ProbeMonitor` for an env, such as one with an untrained control.
    """
    require_number("episodes", episodes, 1, 100_000, whole=True)
    require_number("seed", seed, 0, whole=True)
    agent, makers = as_agent(agent), _makers(tests)
    stack = get_measured_stack(env).without_onlookers()
    stack.require_time_limit()
    if len(stack.task.scenes) > 1 or stack.stand_in < StandIn.EPISODES:
        raise InputError(
            "behaviour tests edit one stored scene; give an env with a single scene, "
            "and no wrapper on its views or actions"
        )
    (scene,), (goals,) = stack.task.scenes, stack.task.goals

    def env_of(scene: Scene) -> NavigationVectorEnv:
        playable = goals[~scene.closed[goals]].tolist()
        settings = vars(stack.base.settings) | {"goals": playable}
        return NavigationVectorEnv(scene, 1, stack.time_limit, **settings)

    start, slot = evaluation_episodes(stack.task, episodes)
    pairs, own = np.stack([start, goals[slot]]), env_of(scene)
    # Each play has random numbers of its own, so that "unchanged" shows what sampling alone does.
    trial_run = evaluate(agent, own, seed=3 * seed, pairs=pairs, n_paths=pairs.shape[1])
    before = play(agent, own, pairs, 3 * seed + 1)
    reads = monitor or partial(ProbeMonitor, agent, layer=layer)
    first = reads(own) if layer or agent.default_layer else None
    facts = {"scene": scene.name, "steps": agent.progress[0], "beyond_reward": agent.beyond_reward}
    found = Behaviour(**facts, layer=first and first.layer)
    for name, make in makers.items():
        log.info("Testing: %s ...", name)
        try:
            if make is None:
                if first is None:
                    raise NotComputable("no layer was named to read the way home from")
                found.triangle = first.triangle_test()
                found[TRIANGLE] = found.triangle.to_dict("list")
                continue
            changed = _checked(name, scene, make(Setting(scene, goals, encoder)))
            chosen, kind = bearing_on(scene, changed, trial_run)
        except NotComputable as reason:
            found["skipped"][name] = str(reason)
            continue
        after = play(agent, elsewhere := env_of(changed), pairs[:, chosen], 3 * seed + 2)
        earlier = {player: played.take(chosen) for player, played in before.items()}
        found.trials[name] = trial = Trial(scene, changed, kind, earlier, after)
        found[name], found["tests"][name] = after["agent"].scores, trial.details
        if first:
            _add_remapping(found, name, first, reads, elsewhere)
    return found


def _makers(tests: Sequence[str] | Mapping[str, Edit]) -> dict[str, Any]:
    """For each test a function from a `Setting` to a scene, or None for the triangle."""
    if isinstance(tests, Mapping):
        for name, edit in tests.items():
            if not callable(edit) or name in (*_OWN_KEYS, TRIANGLE) or not str(name).isidentifier():
                raise InputError(f"test {name!r} needs a plain name of its own, and a function")
        return {
            name: lambda setting, edit=edit: edit(setting.scene) for name, edit in tests.items()
        }
    if not isinstance(tests, str | list | tuple):
        raise InputError('tests must be names, or your own as {"name": lambda scene: an edit}')
    names = [tests] if isinstance(tests, str) else tests or [*TESTS, TRIANGLE]
    for name in names:
        require_known(name, [*TESTS, TRIANGLE], "test")
    return {name: TESTS.get(name) for name in names}


def _checked(name: str, scene: Scene, changed: Any) -> Scene:
    is_scene = isinstance(changed, Scene) and len(changed) >= len(scene)
    if not is_scene or SceneId.of(changed).place_among([SceneId.of(scene)]) is None:
        raise InputError(f"test {name!r} must return an edit of its scene; see navprobe.envs.edits")
    return changed


def _add_remapping(
    found: Behaviour, name: str, first: ProbeMonitor, reads: Callable[[Any], ProbeMonitor], env: Any
) -> None:
    """Only for an edit that changes views. Walks can be compared only if they are the same."""
    scene, (changed,) = found.trials[name].scene, env.task.scenes
    if np.array_equal(scene.features, changed.features):
        return
    monitors = first, reads(env)
    sets: list[Any] = [each.sets[next(iter(each.sets))] for each in monitors]
    keys = [rows.state + len(changed) * rows.poses.goal for rows in sets]
    if first.has_memory or sets[0].last_action is not None:
        if not np.array_equal(*keys):
            return
        here = there = np.arange(len(keys[0]))
    else:
        _, here, there = np.intersect1d(*keys, return_indices=True)
    activities = {"trained": [each.activity() for each in monitors]}
    if all(each.untrained for each in monitors) and first.agent.is_trained:
        activities["untrained"] = [each.untrained or {} for each in monitors]
    scores, units = {}, {}
    for kind, both in activities.items():
        old, new = (next(iter(activity.values()))[first.layer] for activity in both)
        rows = sets[0].poses.with_features(old).take(here)
        scores[kind], units[f"r_{kind}"] = (
            remapping(rows, new[there]),
            unit_stability(rows, new[there]),
        )
    found["remapping"][name] = scores
    table = pd.DataFrame({"test": name} | units).rename_axis("unit").reset_index()
    found.units = pd.concat([found.units, table], ignore_index=True)
