"""`ProbeMonitor`: probes for a hand-written training loop, and the heart of `ProbeCallback`."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from navprobe.agents.interface import Forward, ModuleAgent, as_agent
from navprobe.common.errors import InputError, require_known, require_number
from navprobe.common.helpers import side_by_side
from navprobe.common.torch_state import holding, private_randomness
from navprobe.envs.stack import get_measured_stack
from navprobe.probes.analysis import DRAWS, RESAMPLES, Analysis, UserProbe, analyse, average
from navprobe.probes.comparing.measures import linear_cka
from navprobe.probes.folds import HOLDOUTS
from navprobe.probes.layers import LayerReader
from navprobe.probes.probe_set import ProbeSet, scene_set
from navprobe.probes.representation import Representation
from navprobe.probes.scores import NotComputable, Score
from navprobe.probes.walks import PoseReader, scene_walk_set, walk_set

if TYPE_CHECKING:
    import pandas as pd

Activity = dict[str, dict[str, np.ndarray]]  # by scene, then by layer
Question = tuple[str, str, bool]
# The control or "", the scene, and a question. The input control has no layer.
Key = tuple[Any, ...]
WALK_STEPS = 2000
_USUAL_SCENES = 4


class ProbeMonitor:
    """Probes one layer of an agent on a fixed set of observations.

    Make it before training: the module as it is then becomes the untrained control.
    In a NavProbe env the set is every (state, goal), or random walks for a layer with memory.

    :param module: A3C, an SB3 model, the policy of either, a plain torch module, or any `Agent`.
    :param env: A NavProbe env, which is left undisturbed, or any other env together with `pose`.
        A single env that cannot be copied is stepped itself, so give the monitor one of its own.
    :param layer: See `LayerReader`.
    :param forward: For a plain module that is recurrent; see `ModuleAgent`.
    :param pose: From the unwrapped env to (x, y) or (x, y, heading in degrees clockwise from +y).
    :param walk_steps: Probe on a seeded random walk of this length. By default it is 2,000 steps
        wherever a walk is needed.
    :param walk_actions: With `pose`, the actions that the walk draws from.
    :param max_scenes: Probe only the first so many scenes: by default four, or one of many worlds.
    :param untrained: Whether the module is still untrained. By default, one that shows signs of
        training has no such control, and one that might be trained gets it once it has changed.
    :param probes: Your own, as for `analyse`.
    """

    @private_randomness()
    def __init__(
        self,
        module: Any,
        env: Any,
        layer: str | None = None,
        *,
        forward: Forward | None = None,
        pose: PoseReader | None = None,
        walk_steps: int | None = None,
        walk_actions: Sequence[Any] | None = None,
        max_scenes: int | None = None,
        untrained: bool | None = None,
        holdout: str = "auto",
        probes: Sequence[UserProbe] = (),
    ) -> None:
        require_known(holdout, HOLDOUTS, "holdout")
        steps = WALK_STEPS if walk_steps is None else walk_steps
        require_number("walk_steps", steps, 10, 100_000, whole=True)
        if walk_actions is not None and pose is None:
            raise InputError("walk_actions is for a walk in another env; add pose=, or drop it")
        if max_scenes is not None:
            require_number("max_scenes", max_scenes, 1, whole=True)
        self.agent = agent = as_agent(module)
        if forward is not None:
            self.agent = agent = ModuleAgent(agent.module, forward)
        self._reader = LayerReader(agent, layer)
        self._holdout, self._users_probes = holdout, probes
        self.layer = self._reader.layer
        self._pose, self._walk_steps, self._walk_actions = pose, walk_steps, walk_actions
        self._max_scenes = max_scenes
        self._attach_env(env)
        trained = agent.is_trained if untrained is None else not untrained
        first = self._read_activity()
        self.untrained: Activity | None = None if trained else first
        self._maybe_trained = trained is None
        kept = agent.get_weights() if not trained else []
        self._first_weights = [t.detach().clone() for t in kept]
        self._inputs: dict[str, np.ndarray] = {}
        self._controls: dict[Key, Analysis] = {}
        self._previous: Activity | None = None
        self._reported: set[str] = set()
        self.latest = Analysis()

    @private_randomness()
    def set_env(self, env: Any) -> None:
        """Probe in another env from now on. The untrained control keeps its weights."""
        self._attach_env(env)
        self._previous = None
        self._reset_controls()

    def set_agent(self, module: Any) -> None:
        """Probe a reloaded copy of the same agent from now on. The untrained control stays."""
        self.agent = as_agent(module)
        self._reader = LayerReader(self.agent, self.layer)
        self._previous = None

    def _attach_env(self, env: Any) -> None:
        stack = get_measured_stack(env)
        stack.require_honest_indices(looked_up=self.agent.looks_up)
        if self._pose is None and not stack.has_task and stack.alike:
            raise InputError(
                "this is not a NavProbe env, so give pose=, a function that reads the pose from it"
            )
        self._stack, self._table = stack, stack.views
        self._build_sets()

    def _build_sets(self) -> None:
        """Record the probe sets from the current state of the env and its wrappers."""
        stack, reader, steps = self._stack, self._reader, self._walk_steps or WALK_STEPS
        sets: dict[str, ProbeSet] = {}
        has_memory, left_out = False, set[str]()
        if self._pose is not None:
            is_single = stack.n_envs is None
            sets["walk"] = walk_set(stack, self._pose, steps, self._walk_actions, is_single)
        else:
            count = self._max_scenes or (1 if stack.task.many_worlds else _USUAL_SCENES)
            for index, name in enumerate(stack.task.scene_names[:count]):
                build_walk = partial(scene_walk_set, stack, index, steps, reader.looks_up)
                sets[name] = scene_set(stack, index, reader.looks_up) or build_walk()
                remembering = reader.with_memory(sets[name], self._table)
                has_memory |= self.layer in remembering
                if sets[name].begins_episode is not None:
                    continue
                if self._walk_steps is not None or has_memory:
                    sets[name] = build_walk()
                else:
                    left_out |= remembering  # a table of first steps would misrepresent them
        self.sets, self.has_memory, self._left_out = sets, has_memory, left_out

    def _refresh_sets(self) -> None:
        """Follow wrappers whose state changes with training, such as normalisers and curricula."""
        before = self.sets
        if all(rows.digest is None for rows in before.values()):
            return
        self._build_sets()
        pairs: list[Any] = list(zip(before.values(), self.sets.values(), strict=True))
        if any(old.digest != new.digest for old, new in pairs):
            self._reset_controls()
        if not all(np.array_equal(old.poses.position, new.poses.position) for old, new in pairs):
            self._previous = None  # drift compares activity row by row

    def _reset_controls(self) -> None:
        self._inputs, self._controls = {}, {}
        if self.untrained is not None:
            with holding(self.agent.get_weights(), self._first_weights):
                self.untrained = self._read_activity()

    @private_randomness()
    def activity(self) -> Activity:
        """What the agent does now. `sets` and the controls are first brought up to date."""
        self._refresh_sets()
        return self._read_activity()

    def _read_activity(self) -> Activity:
        found = {name: self._reader.read(rows, self._table) for name, rows in self.sets.items()}
        return {
            name: {layer: values for layer, values in layers.items() if layer not in self._left_out}
            for name, layers in found.items()
        }

    @private_randomness()
    def dark_test(self) -> "pd.DataFrame":
        """Position and heading error against steps with a blank view, beside the controls.

        The columns are tag, control ("" for the layer itself), step, value, low and high.
        """
        from navprobe.probes.dark import DarkWalks

        return self._lead([DarkWalks], ["tag", "control", "step"])

    @private_randomness()
    def triangle_test(self) -> "pd.DataFrame":
        """Errors in the way home after two legs, with and without vision, beside the controls.

        The columns are tag, control ("" for the layer itself), value, low and high.
        """
        from navprobe.probes.triangles import Triangles

        return self._lead([partial(Triangles, vision=v) for v in (True, False)], ["tag", "control"])

    def _lead(self, kinds: Sequence[Any], keys: list[str]) -> "pd.DataFrame":
        """The errors on each kind of led walk, as means over scenes with 95% intervals."""
        import pandas as pd

        if "walk" in self.sets and self.sets["walk"].scene is None:
            raise InputError("this test needs a NavProbe env, and no pose=")
        self._check_for_change()
        rows = []
        for index, kind in product(range(len(self.sets)), kinds):
            walks = kind(self._stack, index, self._reader.looks_up)
            activities = {"": walks.activity(self._reader), "input": walks.inputs()}
            if self._has_untrained:
                with holding(self.agent.get_weights(), self._first_weights):
                    activities["untrained"] = walks.activity(self._reader)
            rows += walks.errors(activities)
        groups = pd.DataFrame(rows, columns=[*keys, "value", "variance"]).groupby(keys, sort=False)
        value, reach = groups.value.mean(), 1.96 * groups.variance.sum() ** 0.5 / groups.size()
        ends = {"value": value, "low": value - reach, "high": value + reach}
        return pd.DataFrame(ends).reset_index()

    def _check_for_change(self) -> None:
        if self._maybe_trained:
            now = self.agent.get_weights()
            self._maybe_trained = all(map(torch.equal, now, self._first_weights, strict=False))

    def representation(self, scene: str, features: np.ndarray) -> Representation:
        """Features (N, any) of the scene's probed rows, with the pose behind each."""
        return self.sets[scene].poses.with_features(features)

    def inputs(self, scene: str) -> np.ndarray:
        """The input control's features."""
        if scene not in self._inputs:
            self._inputs[scene] = self.sets[scene].inputs()
        return self._inputs[scene]

    def controls(self, scene: str) -> dict[str, np.ndarray]:
        """The features of the probed layer's "untrained" and "input" controls."""
        before = {"untrained": self.untrained[scene][self.layer]} if self.untrained else {}
        return before | {"input": self.inputs(scene)}

    def analyse(
        self, activity: Activity, layer: str, depth: str = "standard", tested: bool = True
    ) -> dict[str, Analysis]:
        """Each scene's analysis of one layer, or of the "input", beside its controls.

        :param tested: Whether to work out intervals and p-values, which take most of the time.
        """
        return self.analyse_layers(activity, [(layer, depth, tested)])[0]

    def analyse_layers(
        self, activity: Activity, questions: Sequence[Question]
    ) -> list[dict[str, Analysis]]:
        """`analyse` for each (layer, depth, tested), with all the work done side by side."""
        self._check_for_change()
        asked = list(product(questions, self.sets))
        work: dict[Key, np.ndarray] = {}
        for (layer, *how), scene in asked:
            is_input = layer not in activity[scene] and layer == "input"
            own = self.inputs(scene) if is_input else activity[scene][layer]
            work["", scene, layer, *how] = own
            if not is_input and self._has_untrained:
                before = self.untrained[scene][layer]  # type: ignore[index]
                if not np.array_equal(before, own):
                    work["untrained", scene, layer, *how] = before
            if not is_input:
                work["input", scene, None, *how] = self.inputs(scene)
        keys = [key for key in work if key not in self._controls]
        calls = [self._analysis_of(key, work[key]) for key in keys]
        results = [call() for call in calls] if self._users_probes else side_by_side(calls)
        found = dict(zip(keys, results, strict=True))
        self._controls |= {key: analysis for key, analysis in found.items() if key[0]}
        for (layer, *how), scene in asked:
            if layer in activity[scene]:
                self._add_controls(found["", scene, layer, *how], activity, scene, layer, how)
        return [{scene: found["", scene, *each] for scene in self.sets} for each in questions]

    @property
    def _has_untrained(self) -> bool:
        return self.untrained is not None and not self._maybe_trained

    def _analysis_of(self, key: Key, features: np.ndarray) -> Callable[[], Analysis]:
        control, scene, _, depth, tested = key
        return partial(
            analyse,
            self.representation(scene, features),
            holdout=self._holdout,
            probes=self._users_probes,
            depth=depth,
            shuffled=not control,
            as_control=bool(control),
            has_units=control != "input",
            resamples=RESAMPLES if tested else 0,
            draws=DRAWS if tested else 0,
        )

    def _add_controls(
        self, analysis: Analysis, activity: Activity, scene: str, layer: str, how: list[Any]
    ) -> None:
        analysis.method["layer"] = layer
        if self.untrained is None:
            analysis.skipped["untrained"] = "the agent had been trained before probing began"
        elif self._maybe_trained:
            analysis.skipped["untrained"] = (
                "the module has not changed since probing began, and may have been trained "
                "before; pass untrained=True if it was not"
            )
        else:
            unchanged = Analysis(dict(analysis.scores), skipped=dict(analysis.skipped))
            control = self._controls.setdefault(("untrained", scene, layer, *how), unchanged)
            analysis.add_control("untrained", control)
            before, now = self.untrained[scene][layer], activity[scene][layer]
            _add_drift(analysis, "drift/cka_untrained", before, now)
        analysis.add_control("input", self._controls["input", scene, None, *how])

    @private_randomness()
    def measure(self) -> dict[str, float]:
        """The quick probes by tag. With several scenes: their mean, and each under "scenes/NAME/".

        It never raises. What cannot be computed is left out, with one warning that says why.
        """
        try:
            activity = self.activity()
            scenes = self.analyse(activity, self.layer, "quick", tested=False)
        except Exception as error:
            self._report({"all": f"{type(error).__name__}: {error}"})
            self.latest = Analysis()
            return {}
        for name, analysis in scenes.items():
            if self._previous is not None:
                before, now = self._previous[name][self.layer], activity[name][self.layer]
                _add_drift(analysis, "drift/cka_previous", before, now)
        self._previous, self.latest = activity, average(scenes)
        self._report(self.latest.skipped)
        return self.latest.scalars | scene_scalars(scenes)

    def _report(self, skipped: dict[str, str]) -> None:
        # A walk has no goals, which is no news to whoever asked for one.
        news = {p: why for p, why in skipped.items() if "walk" not in self.sets or "goal" not in p}
        for reason in set(news.values()) - self._reported:
            names = ", ".join(probe for probe, why in news.items() if why == reason)
            warnings.warn(f"probes skipped ({names}): {reason}", stacklevel=3)
            self._reported.add(reason)


def scene_scalars(scenes: dict[str, Analysis]) -> dict[str, float]:
    if len(scenes) < 2:
        return {}
    return {
        f"scenes/{name}/{tag}": v
        for name, each in scenes.items()
        for tag, v in each.scalars.items()
    }


def _add_drift(analysis: Analysis, tag: str, before: np.ndarray, now: np.ndarray) -> None:
    if not analysis.scores:
        return  # the reason has been given
    try:
        analysis.scores[tag] = Score(linear_cka(before, now))
    except NotComputable as reason:
        analysis.skipped["drift"] = str(reason)
