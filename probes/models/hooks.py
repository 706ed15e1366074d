"""Forward hooks through which a function reads or replaces the vectors at one point of a model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

View = Callable[[Tensor], Tensor]
Visitor = Callable[[Tensor], Tensor | None]  # returns new vectors, or None to change nothing
Inputs = Mapping[str, Any]  # the named arguments of a forward pass


def _unchanged(states: Tensor) -> Tensor:
    return states


@dataclass(frozen=True)
class HookPoint:
    """The input or output of one module, in one forward pass."""

    # The transformers models around the module, outermost first. The last one runs the blocks.
    callers: tuple[nn.Module, ...]
    module: nn.Module
    view: View = _unchanged  # of the module's own layout, as (batch, tokens, width)
    is_input: bool = False
    turn: int = 0  # which call is meant, if several layers share the module


@contextmanager
def hooked(blocks: Sequence[HookPoint], layer: int, function: Visitor) -> Iterator[None]:
    """Call `function` on a layer's states, (batch, tokens, width), in every forward pass.

    If it returns states, the model goes on with those. Models that pad their own input, such as
    Longformer, show that padding after the last token.

        with hooked(find_blocks(model), 7, lambda states: states - states @ projection):
            logits = model(**inputs).logits
    """
    point = blocks[layer]
    with during_each_pass(point.callers, partial(intercept, point, function)):
        yield


@contextmanager
def during_each_pass(
    callers: Sequence[nn.Module],
    context: Callable[[Inputs], AbstractContextManager[Any]],
    first: bool = False,
) -> Iterator[None]:
    """Enter `context(inputs)` whenever the model starts on its blocks, and leave it afterwards.

    With `first`, it is entered before the contexts that were asked for earlier. A compiled model
    runs uncompiled meanwhile, because its graph would not call new hooks.
    """
    arguments: dict[nn.Module, dict[str, Any]] = {}
    current_pass = ExitStack()

    def begin(caller: Any, args: tuple[Any, ...], named: dict[str, Any]) -> None:
        first_name = getattr(caller, "main_input_name", "input_ids")
        given = {first_name: args[0], **named} if args else named
        arguments[caller] = {name: value for name, value in given.items() if value is not None}
        if caller is callers[-1]:
            # An outer model may see input_ids, and pass on only their embeddings.
            inputs = {k: v for outer in callers for k, v in arguments.get(outer, {}).items()}
            current_pass.close()
            current_pass.enter_context(context(inputs))

    def end(caller: nn.Module, *_: Any) -> None:
        arguments.pop(caller, None)
        if caller is callers[-1]:
            current_pass.close()

    with ExitStack() as hooks, current_pass, torch.compiler.set_stance("force_eager"):
        for caller in callers:
            hooks.enter_context(
                caller.register_forward_pre_hook(begin, with_kwargs=True, prepend=first)
            )
            hooks.enter_context(caller.register_forward_hook(end, always_call=True))
        yield


def intercept(
    point: HookPoint, function: Visitor, inputs: Inputs, first: bool = False
) -> AbstractContextManager[Any]:
    """Call `function` at `point`, in the one forward pass that has these `inputs`.

    With `first`, it runs before the module's other hooks, so that they see what it returns.
    """
    calls = 0

    def as_tokens(states: Tensor) -> Tensor:
        if states.ndim == 2 and "input_ids" in inputs:  # OPT's MLP runs on (batch * tokens, width)
            states = states.unflatten(0, (len(inputs["input_ids"]), -1))
        return point.view(states)

    def visit(value: Any) -> Any:
        nonlocal calls
        calls += 1
        if calls != point.turn + 1:
            return value
        states = states_in(value)
        replacement = function(as_tokens(states))
        if replacement is None:
            return value
        edited = states.clone()
        as_tokens(edited).copy_(replacement)
        return with_states(value, states, edited)

    if point.is_input:
        return point.module.register_forward_pre_hook(
            lambda _, args, named: visit((args, named)), with_kwargs=True, prepend=first
        )
    return point.module.register_forward_hook(lambda _, args, output: visit(output), prepend=first)


def states_in(value: Any) -> Any:
    """Among a module's arguments or results, the one called hidden_states, or else the first."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, dict):
        return value.get("hidden_states", next(iter(value.values())))
    if hasattr(value, "hidden_states"):
        return value.hidden_states
    return states_in(next(part for part in value if len(part)))


def with_states(value: Any, old: Tensor | None, new: Tensor | None) -> Any:
    """A module's arguments or results, with `new` in the place of `old`."""
    if isinstance(value, dict):
        return {key: new if part is old else part for key, part in value.items()}
    if isinstance(value, tuple | list):
        parts = [with_states(part, old, new) for part in value]
        is_named = hasattr(value, "hidden_states")
        return type(value)(*parts) if is_named else type(value)(parts)
    return new if value is old else value
