"""One of nomad-autoscaler's policies as its author wrote it, for a record and for `sherpa replay --set`."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.masks import masked_target
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.policy import Written
from sherpa_py.policy.autoscaler.checks import CHECK_SETTINGS, SCHEDULE_SETTINGS, texts
from sherpa_py.policy.autoscaler.model import LABELLED, POLICY_SETTINGS, Dialect, ScalingBlock
from sherpa_py.policy.autoscaler.strategies import KEYS
from sherpa_py.policy.written import is_our_key
from sherpa_py.support.hcl import Block, from_document
from sherpa_py.support.hiding import Hider

_SETTINGS = {"policy": POLICY_SETTINGS, "check": CHECK_SETTINGS, "schedule": SCHEDULE_SETTINGS}


class WrittenBlock(Written, frozen=True):
    """A `scaling` block, in a job or in a file."""

    around: ScalingBlock
    key: TargetKey
    dialect: Dialect
    block: Block | None  # None for a job's, since `around` has that already and a large fleet has many

    @property
    def policy(self) -> Block:
        return self.block or from_document(dict(self.around.policy), LABELLED, kind="policy")

    def strategy_keys(self, strategy: Block) -> tuple[str, ...] | None:
        """The settings that a `strategy` block may have, or None if it is a plugin's."""
        if strategy.label in self.dialect.plugins:
            return None
        return KEYS.get(self.dialect.strategies.get(strategy.label, strategy.label))

    def masked(self, hider: Hider) -> "WrittenBlock":
        return replace(self, around=replace(self.around, policy={}), block=self._masked(self.policy, hider))

    def _masked(self, block: Block, hider: Hider) -> Block:
        blocks = tuple(self._masked(inner, hider) for inner in block.blocks if inner.kind in LABELLED)
        return Block(block.kind, block.labels, dict(self._open_settings(block, hider)), blocks)

    def _open_settings(self, block: Block, hider: Hider) -> Mapping[str, Any]:
        """A setting that Sherpa does not know has no effect, and may hold anything, so it is left out."""
        if block.kind == "target":
            return _masked_target_settings(block, hider)
        if block.kind == "sherpa":
            return {name: raw for name, raw in block.settings.items() if is_our_key(name)}
        known = self.strategy_keys(block) if block.kind == "strategy" else _SETTINGS.get(block.kind, ())
        if known is None:
            return {name: hider.secret(value) for name, value in texts(block).items()}
        return {name: raw for name, raw in block.settings.items() if name in known}


def _masked_target_settings(target: Block, hider: Hider) -> Mapping[str, Any]:
    masked: dict[str, Any] = masked_target(texts(target), hider)
    if "args" in masked:
        masked["args"] = [masked["args"]]  # A replay compiles the block again, and needs a list here.
    return masked
