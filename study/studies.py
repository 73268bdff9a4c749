"""The two studies, and which of them a request is for. Each is imported only when it runs."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from study.errors import InputError, unknown_name
from study.options import flag, is_given, items
from study.robustness.planning.request import RobustnessRequest
from study.runner.request import HARDWARE, Request
from study.sca.planning.request import SideChannelRequest

if TYPE_CHECKING:
    from study.runner.contract import AnyStudy

_BOTH = SideChannelRequest.options() | RobustnessRequest.options()
OPTIONS = dict(sorted(_BOTH.items(), key=lambda item: item[1].panel == HARDWARE.title))


def make_request(**values: Any) -> Request:
    """Refuses a mix of the two studies' spaces, and the other study's options."""
    from study.space_files import is_robustness_space, space_name

    if not is_given(values.get("space")):
        return _without_space(values)
    spaces = items("--space", values["space"])
    kinds = {RobustnessRequest if is_robustness_space(s) else SideChannelRequest for s in spaces}
    if len(kinds) > 1:
        raise InputError("Side-channel and robustness spaces are two studies. Run them apart.")
    if len(set(map(space_name, spaces))) < len(spaces):
        raise InputError("Two of the spaces have the same name. Give each once, or rename a file.")
    (kind,) = kinds
    return _checked(kind, f"{spaces[0]}, a {kind.kind} space", values)


def _without_space(values: dict[str, Any]) -> Request:
    if not is_given(values.get("data")):
        raise InputError("Give --data with your traces, or --space for a study of simulated ones.")
    return replace(_checked(SideChannelRequest, "a study without --space", values), space=())


def _checked(kind: type[Request], subject: str, values: dict[str, Any]) -> Request:
    for name in (name for name, value in values.items() if is_given(value)):
        if name not in OPTIONS:
            raise InputError(f"Got an {unknown_name('option', name, OPTIONS)}")
        if name not in kind.options():
            raise InputError(f"{flag(name)} does not apply to {subject}.")
    return kind.of(**values)


def plan_study(request: Request) -> "AnyStudy":
    if isinstance(request, RobustnessRequest):
        from study.robustness.study import RobustnessStudy

        return RobustnessStudy(request)
    from study.sca.study import SideChannelStudy

    assert isinstance(request, SideChannelRequest)
    return SideChannelStudy(request)
