"""Open a store for a call: check that it holds this sweep, and make, grow or mend it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from reliability_jax._errors import InputError
from reliability_jax._text import argument
from reliability_jax.sweep import _format
from reliability_jax.sweep._files import Files
from reliability_jax.sweep._header import Header, Record, is_vacant, read_header, required_header
from reliability_jax.sweep._identity import FUNCTION, Call, FunctionDiffers, axis_entry, difference
from reliability_jax.sweep._lease import Lease
from reliability_jax.sweep._store import Store, read_journal
from reliability_jax.sweep._tiles import Backlog, tile_shape
from reliability_jax.sweep._writer import Writer

_HOW_TO_GROW = (
    ". Values can only be appended, and must be of the same type: give the stored ones first, in "
    "their order, and put the result in order with its `sortby`"
)


@contextmanager
def opened(
    files: Files, header: Header | None, call: Call, check_fingerprint: bool
) -> Iterator[Writer]:
    """The store of this call, held against other writers. `header` is from an earlier look."""
    plan, found = call.plan, call.found
    _format.check_names(plan, found)
    if files.folder is None and "cache::" in str(files):
        raise InputError(f"a cache would hide other writers of {files}: write without it")
    # Nothing is written, not even a claim, to a place that is refused.
    if header or not is_vacant(files):
        _check(files, header or required_header(files), call, check_fingerprint)
    files = files.with_read_only(False)
    with Lease(files) as lease:
        _format.check_case(files, plan, found)
        if header := read_header(files):  # another writer may have come and gone
            _check(files, header, call, check_fingerprint)
            tile = header.tile_shape
            if plan.reduced and (journal := read_journal(files)):
                before = _format.Layout(plan.cut(header.sizes), found, tile)
                Store(files, lease, before).replay(journal)
        else:
            tile = tile_shape(plan, found, remote=files.folder is None)
        layout = _format.Layout(plan, found, tile)
        layout.publish(files, _record(header, call), header)
        store = Store(files, lease, layout)
        with closing(Writer(store, store.take_stock() if header else Backlog(tile))) as writer:
            yield writer


def _check(files: Files, header: Header, call: Call, check_fingerprint: bool) -> None:
    """The store must hold this call, but for any values and repeats that it appends."""
    record, before = header.record, call.plan.cut(header.sizes)
    refusal = f"{files} holds another sweep, and was left as it is"
    here = call.description(before)
    addable = {entry: here[entry] for entry in map(axis_entry, call.plan.own_labels)}
    there = record["call"] | {k: v for k, v in addable.items() if k not in record["call"]}
    if found := difference(there, here, shown=call.description(call.plan)):
        of_an_axis = found.startswith(tuple(f"{axis_entry(name)} " for name in call.plan.labels))
        raise InputError(f"{refusal}: {found}{_HOW_TO_GROW * of_an_axis}")
    for dim, side in zip(header.sizes, header.tile_shape, strict=True):
        if dim in call.plan.static_dims and min(side, call.plan.sizes[dim]) > 1:
            # A tile must lie within one program.
            raise InputError(f"{refusal}: {axis_entry(dim)} was traced, and is static here")
    if (call.plan.repeats or 0) < (record["repeats"] or 0):
        raise InputError(f"{refusal}: it has {record['repeats']} repeats, which can only grow")
    for name, digest in call.fingerprint(before).items() if check_fingerprint else ():
        if record["fingerprint"].get(name) != digest:
            versions = record["runs"][0]["versions"] if record["runs"] else {}
            now = _format.this_run()["versions"]
            changed = [f"{k} was {v}" for k, v in versions.items() if now.get(k) != v]
            raise (FunctionDiffers if name == FUNCTION else InputError)(
                f"{refusal}: {name} differs{f' ({changed[0]})' if changed else ''}. If the "
                f"results are the same, give {argument('check_fingerprint', False)}"
            )


def _record(earlier: Header | None, call: Call) -> Record:
    """The record once this call has opened the store."""
    fingerprint, runs = call.fingerprint(call.plan), []
    run = _format.this_run() | {"fingerprint": fingerprint}
    if earlier:
        # The first fingerprint stands, but it takes in the programs of new static values.
        first, runs = earlier.record["fingerprint"], earlier.record["runs"]
        is_same = first.get(FUNCTION) == call.fingerprint(call.plan.cut(earlier.sizes))[FUNCTION]
        fingerprint = first | {FUNCTION: fingerprint[FUNCTION]} if is_same else first
    return {
        "call": call.description(call.plan),
        "fingerprint": fingerprint,
        "repeats": call.plan.repeats,
        "runs": runs if run in runs else [*runs, run],
    }
