"""How the functions of `probvc.inference` take a model and a guide, or a `Run` in their place."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, overload, runtime_checkable

from probvc.errors import InputError, described
from probvc.models.program import Model, Program

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)
Callee = Callable[..., Any]
"""Any Pyro program: a module, a function, or a handler around one."""


@runtime_checkable
class RunLike(Protocol):
    """What is used here of a `probvc.Run`."""

    @property
    def model(self) -> Any: ...
    @property
    def guide(self) -> Any: ...
    @property
    def config(self) -> Any: ...


class OfPair(Protocol[P, R_co]):
    """A function of a model and a guide, or of a run."""

    @overload
    def __call__(self, run: RunLike, /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    @overload
    def __call__(self, model: Callee, guide: Callee, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


def pair_or_run(function: Callable[Concatenate[Any, Any, P], R_co]) -> OfPair[P, R_co]:
    """Let a function whose first arguments are `model` and `guide` take a `Run` in place of both."""
    return _taking_run(function, "model", "guide")


def guide_or_run(function: Callable[Concatenate[Any, P], R_co]) -> Callable[Concatenate[Callee | RunLike, P], R_co]:
    """Let a function whose first argument is `guide` take a `Run` in its place."""
    return _taking_run(function, "guide")


def model_or_run(function: Callable[Concatenate[Any, P], R_co]) -> Callable[Concatenate[Callee | RunLike, P], R_co]:
    """Let a function whose first argument is `model` take a `Run` in its place."""
    return _taking_run(function, "model")


def _taking_run(function: Callable[..., Any], *roles: str) -> Any:
    name, signature = function.__qualname__, inspect.signature(function)
    plain = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    usage = f"{name}{inspect.Signature(plain)}"
    run_usage = usage.replace(", ".join(roles), "run", 1)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        for keyword in ("run", roles[0]):
            if not args and keyword in kwargs:
                args = (kwargs.pop(keyword),)
        if args and _is_run(args[0]):
            args = (*(getattr(args[0], role) for role in roles), *args[1:])
        programs = dict(zip(roles, args, strict=False)) | {role: kwargs[role] for role in roles if role in kwargs}
        _check_programs(name, programs)
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            raise InputError(f"{name}: {error}; call {run_usage} or {usage}") from None
        return function(*args, **kwargs)

    summary, _, rest = inspect.cleandoc(function.__doc__ or "").partition("\n\n")
    call.__doc__ = f"{summary}\n\nWith a `Run` in place of the {' and the '.join(roles)}: `{run_usage}`.\n\n{rest}"
    return call


def _is_run(thing: object) -> bool:
    return not callable(thing) and isinstance(thing, RunLike)


def _role(program: object) -> str | None:
    """Whether this is a "model" or a "guide"; None for a program that is not probvc's, which may be either."""
    if isinstance(program, Model):
        return "model"
    return "guide" if isinstance(program, Program) else None


def _check_programs(name: str, programs: dict[str, Any]) -> None:
    """Refuse what cannot be the "model" or the "guide" of the function `name`, and a guide of another model."""
    wanted = " and ".join(f"its {role}" for role in programs)
    for role, program in programs.items():
        if not callable(program) or isinstance(program, type):
            hint = "; probvc.load opens a run" if isinstance(program, str) or hasattr(program, "__fspath__") else ""
            raise InputError(f"{name} takes a run or {wanted}, but the {role} is {described(program)}{hint}")
        if _role(unwrapped(program)) not in (None, role):
            order = ", in that order" if len(programs) > 1 else ""
            raise InputError(
                f"{name} takes a run or {wanted}{order}, but the {role} is {described(unwrapped(program))}"
            )
    model, guide = unwrapped(programs.get("model")), unwrapped(programs.get("guide"))
    if _role(model) and _role(guide) and guide.model is not model:
        raise InputError(f"{name} needs this model's own guide, but the {type(guide).__name__} is of another model")


def unwrapped(program: Any) -> Any:
    """The module or function inside any of Pyro's handlers, or the module whose `forward` this is."""
    program = inspect.unwrap(program)
    return program.__self__ if inspect.ismethod(program) and program.__name__ == "forward" else program


def need_keyword(program: Callee, keyword: str, purpose: str) -> None:
    """Refuse a program that cannot be called with this argument."""
    inner = unwrapped(program)
    parameters = inspect.signature(getattr(inner, "forward", inner)).parameters
    if keyword not in parameters and all(each.kind is not each.VAR_KEYWORD for each in parameters.values()):
        raise InputError(
            f"{getattr(inner, '__name__', type(inner).__name__)} takes no {keyword}, so it cannot {purpose}"
        )
