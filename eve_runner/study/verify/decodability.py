"""Holding envelopes to their recorded weights, as far as the decoders that are installed here can tell."""

from collections.abc import Iterable, Mapping, Sequence

from eve_plugins import PluginError, installed
from eve_runner.eeb1.envelope import FrameHeader, Piece, States
from eve_runner.graph.code import OWN_PACKAGES, package_id
from eve_runner.runs.checks import require
from eve_store import Withheld, missing_library


def plugins_that_decode(frames: Iterable[FrameHeader]) -> set[str]:
    """Gives the packages, other than Eve's own, whose families are installed for these frames."""
    families = {(it.kind, it.family, it.wire_version) for it in frames if it.kind != "tables"}
    return {installed().find(*family).package for family in families}.difference(OWN_PACKAGES)


class Decoder:
    """An envelope that cannot be checked is set aside, so that it does not hide a later one that is wrong."""

    def __init__(self, code: Mapping[str, str]) -> None:
        """`code` has the id of each package that ran."""
        self._code, self._states = code, States()
        self._unchecked: dict[str, str] = {}

    def hold(self, name: str, pieces: Sequence[Piece], state: str) -> None:
        try:
            changed = self._changed_plugins(pieces)
        except PluginError as error:
            return self.set_aside(name, f"cannot be decoded here: {error}")
        try:
            require(self._states.of(pieces) == state, f"the envelope of {name} decodes to other weights than recorded")
        except Exception as error:
            if library := missing_library(error):
                self.set_aside(name, f"cannot be decoded here: {library}")
            elif changed:
                why = f"the plugin {', '.join(changed)} is not the code that ran"
                self.set_aside(name, f"does not decode to the recorded weights here, where {why}")
            else:
                raise

    def set_aside(self, name: str, why: str) -> None:
        self._unchecked[name] = why

    def require_all_checked(self) -> None:
        if self._unchecked:
            (name, why), *others = self._unchecked.items()
            raise Withheld(f"the envelope of {name} {why}" + (f" (and {len(others):,} more)" if others else ""))

    def _changed_plugins(self, pieces: Sequence[Piece]) -> list[str]:
        """Eve's own families never count: a wire version decodes to the same bits for ever."""
        packages = plugins_that_decode(it.header for it in pieces)
        return sorted(package for package in packages if package_id(package) != self._code.get(package))
