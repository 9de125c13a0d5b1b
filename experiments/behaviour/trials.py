"""One behaviour test: the same episodes, before and after an edit."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from navprobe.agents.evaluation import Evaluation, evaluate, reference_episodes
from navprobe.agents.interface import Agent
from navprobe.envs.poses import steps_to
from navprobe.envs.scene import Scene
from navprobe.envs.vector_env import NavigationVectorEnv
from navprobe.probes.scores import LEVEL, NotComputable

Players = dict[str, Evaluation]  # "agent", and its references


def play(agent: Agent, env: NavigationVectorEnv, pairs: np.ndarray, seed: int) -> Players:
    """From each start to its goal, for `pairs` (2, E)."""
    played = evaluate(agent, env, seed=seed, pairs=pairs, n_paths=pairs.shape[1])
    return {"agent": played} | reference_episodes(env, seed=seed, pairs=pairs)


def bearing_on(scene: Scene, changed: Scene, before: Evaluation) -> tuple[np.ndarray, str]:
    """The episodes (E,) that an edit can affect, and what kind of test that makes it.

    A "detour" only lengthens shortest paths, and must also cut the route that the agent took. A
    "shortcut" only shortens them. Under "darkness" they must outlast the lit steps. For any other
    edit, all count that can still be played.

    :param before: Not to be scored as well: a route that was seen to cross is a lucky one.
    """
    closed = changed.closed[before.start] | changed.closed[before.goal]
    goals, which = np.unique(before.goal, return_inverse=True)
    shortest = np.where(closed, -1, steps_to(changed.graph, goals)[which, before.start])
    longer, shorter = shortest > before.shortest, (shortest > 0) & (shortest < before.shortest)
    chosen, kind = shortest > 0, "other"
    if longer.any() and not shorter.any():
        chosen, kind = longer & _leaves(changed, before.paths), "detour"
    elif shorter.any() and not longer.any():
        chosen, kind = shorter, "shortcut"
    elif changed.dark_steps not in ((), scene.dark_steps):
        chosen, kind = shortest > changed.dark_steps[0], "darkness"
    elif not longer.any() and not chosen.all():
        raise NotComputable("the edit cuts starts off from their goals, and leaves no way round")
    if not chosen.any():
        raise NotComputable("the edit bears on no episode that was played")
    return np.flatnonzero(chosen), kind


def _leaves(scene: Scene, paths: list[list[int]]) -> np.ndarray:
    """(E,) whether each path makes a move that the scene does not have."""
    states, lengths = np.fromiter(chain(*paths), int), np.array(list(map(len, paths)))
    foreign = (scene.graph[states[:-1]] != states[1:, None]).all(axis=1) & (
        states[:-1] != states[1:]
    )
    ends = np.cumsum(lengths)
    foreign[ends[:-1] - 1] = False  # from the end of one path to the start of the next
    return np.logical_or.reduceat(foreign, ends - lengths)


@dataclass(frozen=True)
class Trial:
    """:ivar kind: See `bearing_on`."""

    scene: Scene
    changed: Scene
    kind: str
    before: Players
    after: Players

    @property
    def edit(self) -> str:
        return "; ".join(self.changed.edits[len(self.scene.edits) :]) or "nothing changed"

    def taken(self, player: str) -> np.ndarray | None:
        """(E,) whether it got round a detour, or arrived sooner than the old world allowed."""
        before, after = self.before[player], self.after[player]
        if self.kind == "shortcut":
            return after.success & (after.length < before.shortest)
        return after.success if self.kind == "detour" else None

    def change(self, player: str, score: str) -> dict[str, float | None]:
        """After minus before, with Student's 95% interval over the paired episodes."""
        first, second = (getattr(each[player], score) for each in (self.before, self.after))
        gaps, count = second.astype(float) - first, len(first)
        found: dict[str, float | None] = {"value": float(gaps.mean()), "low": None, "high": None}
        if count > 2:
            reach = stdtrit(count - 1, 1 - LEVEL / 2) * gaps.std(ddof=1) / count**0.5
            found |= {"low": float(gaps.mean() - reach), "high": float(gaps.mean() + reach)}
        return found

    @property
    def details(self) -> dict[str, Any]:
        """As `results.json` has them, for the agent and then for each reference."""

        def of(player: str) -> dict[str, Any]:
            taken = self.taken(player)
            return {
                "before": self.before[player].scores,
                "after": self.after[player].scores,
                "change": {score: self.change(player, score) for score in ("success", "spl")},
            } | ({} if taken is None else {"taken": float(taken.mean())})

        references = {player: of(player) for player in self.players[1:]}
        return {
            "edit": self.edit,
            "sentence": self.sentence,
            **of("agent"),
            "references": references,
        }

    @property
    def players(self) -> list[str]:
        return [player for player in self.after if player in self.before]

    @property
    def episodes(self) -> pd.DataFrame:
        """A row for each episode of the agent's."""
        before, after = self.before["agent"], self.after["agent"]
        columns = {"start": before.start, "goal": before.goal}
        for name in ("shortest", "success", "length", "collisions", "spl"):
            columns |= {
                f"{name}_before": getattr(before, name),
                f"{name}_after": getattr(after, name),
            }
        references = {f"{player}_spl_after": self.after[player].spl for player in self.players[1:]}
        return pd.DataFrame(columns | {"taken": self.taken("agent")} | references)

    @property
    def sentence(self) -> str:
        before, after = self.before["agent"].scores, self.after["agent"].scores
        change = self.change("agent", "spl")
        low, high = change["low"], change["high"]
        first, second = (f"{scores['spl']:.2f}" for scores in (before, after))
        if first == second:
            moved = f"stayed at {first}"
        elif low is None or high is None:
            moved = f"went from {first} to {second}"
        else:
            verb = "fell" if high < 0 else "rose" if low > 0 else "did not clearly change,"
            moved = f"{verb} from {first} to {second}"
        did = {"detour": "found a way round", "shortcut": "saved steps by it"}.get(self.kind)
        taken, chance = self.taken("agent"), self.taken("random_walk")
        share = after["success"] if taken is None else taken.mean()
        luck = self.after["random_walk"].success.mean() if chance is None else chance.mean()
        spl = "SPL, against the new shortest path," if did else "SPL"
        interval = (
            "" if low is None else f" (95% interval of the change: {low:+z.2f} to {high:+z.2f})"
        )
        return (
            f"With {self.edit}, the agent {did or 'reached the goal'} in {share:.0%} of "
            f"{after['episodes']:,} episodes (a random walk in {luck:.0%}), and its {spl} "
            f"{moved}{interval}."
        )
