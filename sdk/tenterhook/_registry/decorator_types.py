"""What a type checker knows of a point's decorator, used bare or with options."""

from collections.abc import Awaitable, Callable
from typing import Generic, Protocol, TypeVar, Unpack, overload

from tenterhook._model.events import Event
from tenterhook._registry.hook import AsyncOptions, BatchOptions, BlockingOptions

E = TypeVar("E", bound=Event)
Out = TypeVar("Out")
R = TypeVar("R")


class _WithOptions(Protocol[E]):
    def __call__(self, function: Callable[[E], R], /) -> Callable[[E], R]: ...


class _WithBatch(Protocol[E]):
    def __call__(self, function: Callable[[list[E]], R], /) -> Callable[[list[E]], R]: ...


class BlockingDecorator(Protocol, Generic[E, Out]):
    @overload
    def __call__(
        self, function: Callable[[E], Awaitable[Out | None]], /, **options: Unpack[BlockingOptions]
    ) -> Callable[[E], Awaitable[Out | None]]: ...
    @overload
    def __call__(
        self, function: Callable[[E], Out | None], /, **options: Unpack[BlockingOptions]
    ) -> Callable[[E], Out | None]: ...
    @overload
    def __call__(self, /, **options: Unpack[BlockingOptions]) -> _WithOptions[E]: ...


class AsyncDecorator(Protocol[E]):
    @overload
    def __call__(self, function: Callable[[E], R], /, **options: Unpack[AsyncOptions]) -> Callable[[E], R]: ...
    @overload
    def __call__(self, /, **options: Unpack[AsyncOptions]) -> _WithOptions[E]: ...
    @overload
    def __call__(
        self, function: Callable[[list[E]], R], /, **options: Unpack[BatchOptions]
    ) -> Callable[[list[E]], R]: ...
    @overload
    def __call__(self, /, **options: Unpack[BatchOptions]) -> _WithBatch[E]: ...
