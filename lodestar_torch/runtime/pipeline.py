"""`Pipeline`, which takes a call's texts through the stages and makes its result."""

import functools
import secrets
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

from .._jit.collector import without_collecting
from ..batch.display import LIVE_TABLES
from ..batch.plan import PLANNED
from ..batch.request import KEPT_REQUESTS, Request, request_maker
from ..models.base import Encoder, Spec
from ..models.table import TokenTable
from ..models.wordpiece.pieces import Pieces
from ..models.words import WordEncoder, Workspace, match_packed
from ..text.inputs import Inputs, Shape
from ..text.words import PackedWords
from ..text.words_buffer import WordsBuffer
from . import chunks, probe
from .chunks import UNFINISHED, UNPREPARED, Chunk
from .devices import CPU, Device, as_device, default_device, must_keep_off_cuda
from .direct import DirectCall, Kind, declined, direct_call
from .route import ON_CPU, Matcher, Route, check_matcher, choose_route
from .scratch import CallScratch

Result = TypeVar("Result")
# This makes a call's result from its planned rows. The result must not refer to the scratch.
Finish = Callable[[CallScratch], Result]


class Pipeline:
    """The engine behind one tokenizer. It alone borrows and returns scratch, and chooses routes.

        inputs = gather(["Hello, world!"])
        request = pipeline.request(inputs.shape, max_length=128)
        batch = pipeline.run(inputs, request, pipeline.route(None), output.padded)

    Attributes:
        request: A cached function from the inputs' shape and the call's keywords to a `Request`.
        direct: A cached function from a kind of result, the shape, a device and the keywords to a
            quicker way for small batches. `direct.py` describes it.
        key: A batch finds its tokens by this number, without keeping the tokenizer alive.
    """

    def __init__(
        self,
        spec: Spec[Any],
        device: Device = None,
        matcher: Matcher = "auto",
        encoder: Encoder | None = None,
    ) -> None:
        self.spec, self.device_given, self.matcher = spec, device, check_matcher(matcher)
        with without_collecting():
            self.encoder: Encoder = encoder or spec.model.encoder(spec, True, True, None)
        self.table, self.key = TokenTable(spec, self.encoder), secrets.randbits(62)
        self.request = request_maker(spec.rows, self.encoder)
        LIVE_TABLES[self.key] = self.table
        self._device = None if device is None else as_device(device)
        self._words = self.encoder if isinstance(self.encoder, WordEncoder) else None
        if not (self._words and isinstance(self._words.matcher, Pieces)):
            if matcher == "triton":
                raise ValueError(
                    f"{type(spec.model).__name__} has no Triton matcher; "
                    "its batches are copied to the device"
                )
            self.matcher = "cpu"
        self._idle: list[CallScratch] = []
        # The cache holds the pipeline weakly, so that dropping a tokenizer frees its memo at once.
        self.direct: Callable[..., DirectCall] = functools.lru_cache(KEPT_REQUESTS)(
            functools.partial(Pipeline._direct, weakref.proxy(self))
        )
        self._partial: dict[tuple[bool, bool], Pipeline] = {}

    @property
    def device(self) -> torch.device:
        """The device that batches go to, unless a call names another."""
        return CPU if must_keep_off_cuda() else self._device or default_device()

    @property
    def packs_words(self) -> bool:
        """Whether `pack_words` and `run_packed` can be used."""
        return self._words is not None

    def with_stages(self, normalize: bool, split: bool) -> "Pipeline":
        """Returns this pipeline without each stage whose flag is false."""
        if normalize and split:
            return self
        if (normalize, split) not in self._partial:
            encoder = self.spec.model.encoder(self.spec, normalize, split, self.encoder)
            partial = Pipeline(self.spec, self.device_given, self.matcher, encoder)
            self._partial[normalize, split] = partial
        return self._partial[normalize, split]

    def route(self, device: Device) -> Route:
        """Returns the route to a device, or to the pipeline's own. Raises if it cannot be used."""
        if device is not None:
            return choose_route(self.matcher, as_device(device), triton_failure)
        own = self._device or default_device()
        if (own is CPU and self.matcher != "triton") or must_keep_off_cuda():
            return ON_CPU
        return choose_route(self.matcher, own, triton_failure)

    def route_for(self, request: Request, device: Device) -> Route:
        """Returns the route for a request's tensors or NumPy arrays."""
        if request.gives_tensors:
            return self.route(device)
        if device is not None and as_device(device) is not CPU:
            raise ValueError(f"return_tensors='np' cannot go with device='{device}'")
        return self._route_to_cpu()

    def _route_to_cpu(self) -> Route:
        """Returns the route for a result on the CPU, which uses a GPU only if Triton was chosen."""
        return self.route(None) if self.matcher == "triton" else ON_CPU

    def _direct(self, kind: Kind, shape: Shape, device: Device, /, **keywords: Any) -> DirectCall:
        try:
            request = self.request(shape, **keywords)
            route = self.route_for(request, device)
        except (TypeError, ValueError):  # The caller meets it again, once it knows the true shape.
            return declined
        if self.matcher == "triton" or route.device is not CPU:
            return declined
        return direct_call(kind, request, self.encoder.kernel, self._idle, self.key)

    def run(
        self,
        inputs: Inputs,
        request: Request,
        route: Route | None,
        finish: Finish[Result],
        threads: int | None = None,
    ) -> Result:
        """Reads, matches and plans a batch, and returns what `finish` makes of it.

        Without a route, the result is for the CPU, and a GPU is used only if Triton was chosen.
        The Triton route leaves `inputs` without its strings. By default, torch sets `threads`.
        """
        if torch.compiler.is_dynamo_compiling():  # Dynamo would replace NumPy in all that follows.
            return torch.compiler.disable(self.run)(inputs, request, route, finish, threads)
        route = route or self._route_to_cpu()
        scratch = self._borrow(inputs, request, route)
        scratch.read(inputs, threads or torch.get_num_threads())
        try:
            if route.takes_triton and route.takes_triton(scratch):
                scratch.make_chunks()
                is_packed = not self._word_encoder.stage.is_compiled
                for chunk, words in self._packed_in_python(scratch, inputs) if is_packed else ():
                    words.as_words(chunk.words)
                self._match_with_triton(scratch, inputs, is_packed)
            else:
                if not (kernel := self.encoder.kernel):
                    for chunk, words in self._packed_in_python(scratch, inputs):
                        self._match_on_cpu(scratch, chunk, words)
                self._encode(scratch, kernel)
        except UnicodeError:  # A kernel cannot say which row it was.
            inputs.check_utf8()
            raise
        result = finish(scratch)
        self._idle.append(scratch.released())
        return result

    def pack_words(self, inputs: Inputs, request: Request) -> WordsBuffer:
        """Normalizes and splits a batch that another process will match."""
        scratch = self._borrow(inputs, request, ON_CPU)
        strings = inputs.as_list()
        scratch.read(inputs, threads=1)
        texts, buffers = scratch.chunks.texts, scratch.chunks.each[0].words
        packed = WordsBuffer.of(
            self._word_encoder.stage.pack(strings, texts, 0, len(strings), buffers)
        )
        self._idle.append(scratch.released())
        return packed

    def run_packed(
        self,
        packed: WordsBuffer,
        inputs: Inputs,
        request: Request,
        route: Route,
        finish: Finish[Result],
    ) -> Result:
        """Does the rest of `run` for what `pack_words` gave. Only the inputs' shape is used."""
        scratch, words = self._borrow(inputs, request, route), packed.words()
        chunks.take_as_one_chunk(scratch.chunks, request.layout, inputs.rows)
        scratch.size = scratch.chunks.text_size = len(words.text)
        chunk = scratch.chunks.each[0]
        if route.takes_triton and route.takes_triton(scratch):
            words.as_words(chunk.words)
            self._match_with_triton(scratch, inputs, True)
        else:
            self._match_on_cpu(scratch, chunk, words)
            self._encode(scratch, 0)
        result = finish(scratch)
        self._idle.append(scratch.released())
        return result

    @property
    def _word_encoder(self) -> WordEncoder:
        if self._words is None:
            raise TypeError(f"{type(self.spec.model).__name__} does not pack words")
        return self._words

    def _borrow(self, inputs: Inputs, request: Request, route: Route) -> CallScratch:
        """Takes idle scratch, or makes some. After an error it is dropped, and not returned."""
        if request.forget:
            request.forget()
        if inputs.rows * request.least_width > request.max_positions:
            raise request.too_many_positions(inputs.rows, request.least_width, None)
        try:
            scratch = self._idle.pop()
        except IndexError:
            scratch = CallScratch(self.encoder, self.key)
        scratch.request, scratch.device, scratch.first_row = request, route.device, inputs.first_row
        if inputs.word_bounds is not None:
            chunks.take_word_bounds(scratch.chunks, inputs.word_bounds)
        return scratch

    def _workspaces(self, scratch: CallScratch, count: int) -> list[Any]:
        """Returns at least `count` workspaces, all on the encoder's current memo."""
        shared, memo = scratch.chunks, self.encoder.memo()
        if shared.workspaces and shared.memo is not memo:
            shared.workspaces = []
            self._idle.clear()  # They would keep the old memo alive.
        if (missing := count - len(shared.workspaces)) > 0:
            new = [self.encoder.workspace(memo) for _ in range(missing)]
            shared.memo, shared.workspaces = memo, shared.workspaces + new
        return shared.workspaces

    def _encode(self, scratch: CallScratch, kernel: int) -> None:
        """Encodes the chunks with a kernel, or with 0 keeps their tokens, and plans their rows."""
        while True:
            outcome, scratch.rows, scratch.longest, scratch.total = chunks.encode_some(
                scratch.chunks, kernel
            )
            if outcome == PLANNED:
                return
            if outcome == UNPREPARED:
                scratch.make_chunks()
                if kernel:
                    self._workspaces(scratch, scratch.chunks.pool.size)
            elif outcome != UNFINISHED:
                plan = scratch.chunks.plan
                raise scratch.request.refusal(plan, scratch.first_row + plan.sample)

    def _packed_in_python(
        self, scratch: CallScratch, inputs: Inputs
    ) -> Iterator[tuple[Chunk, PackedWords]]:
        """Yields each chunk with its words, for a text stage that has steps in Python."""
        if inputs.strings is not (strings := inputs.as_list()):
            scratch.read(inputs, scratch.chunks.pool.size)
        scratch.make_chunks()
        stage, shared = self._word_encoder.stage, scratch.chunks
        for index, chunk in enumerate(shared.each[: shared.cuts.size - 1]):
            yield chunk, stage.pack(strings, shared.texts, *chunks.find_strings(shared, index))

    def _match_on_cpu(self, scratch: CallScratch, chunk: Chunk, words: PackedWords) -> None:
        workspace: Workspace = self._workspaces(scratch, 1)[0]
        match_packed(workspace, words.as_words(), chunk.tokens)

    def _match_with_triton(self, scratch: CallScratch, inputs: Inputs, is_packed: bool) -> None:
        from . import triton_match  # Importing Triton takes time, and only this route needs it.

        triton_match.match(self._word_encoder, scratch, inputs, is_packed)
        self._encode(scratch, 0)


@functools.cache
def triton_failure(device: torch.device) -> Exception | None:
    """Returns what is wrong with Triton on a device, or None if it gives the CPU's results."""
    pipeline = Pipeline(probe.make_spec())
    return probe.compare(pipeline.request, pipeline.run, device)
