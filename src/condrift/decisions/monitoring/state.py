"""The immutable state of a monitor, and the replay that revises earlier batches."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from condrift.decisions.monitoring.assessment import Progress, Settings, assess_batch
from condrift.decisions.monitoring.corrections import Correction
from condrift.decisions.monitoring.reference import Digest, Reference
from condrift.decisions.monitoring.results import Advice
from condrift.decisions.monitoring.window import StreamBatch

MAX_REPLAY_ROWS = 250_000
MIN_REPLAY_BATCHES = 2  # retained regardless of MAX_REPLAY_ROWS


@dataclass(frozen=True)
class Update:
    """The arguments of one call of `Monitor.update`, in the form that can be replayed."""

    content: StreamBatch | Advice  # without outcomes, only the advice, which needs no other batch
    digest: Digest
    seed: int


@dataclass(frozen=True)
class JournalEntry:
    update: Update
    previous_progress: Progress


@dataclass(frozen=True)
class State:
    """A monitor replaces its state in one assignment, so a failed update has no effect."""

    reference: Reference
    settings: Settings
    progress: Progress = Progress()  # noqa: RUF009 - immutable
    batch_count: int = 0
    reference_start: int = 0  # `batch_count` when the reference was set
    history: tuple[Advice, ...] = ()
    digests: tuple[Digest, ...] = ()  # one per element of `history`
    journal: tuple[JournalEntry, ...] = ()  # one per element of a suffix of `history`

    def find_name_index(self, name: str) -> int | None:
        """Return the negative index in `history` of the batch `name`, if there is one."""
        for offset, advice in enumerate(reversed(self.history), 1):
            if advice.name == name:
                return -offset
        return None

    def find_copy(self, update: Update) -> Advice | None:
        """Return the advice on a batch with the same rows and the same reference, if any."""
        start_index = max(len(self.history) - (self.batch_count - self.reference_start), 0)
        digests, digest, content = self.digests[start_index:], update.digest, update.content
        row_count = content.rows if isinstance(content, Advice) else len(content.dataset)
        if not self.reference.is_identifiable(row_count) or digest not in digests:
            return None
        return self.history[start_index + digests.index(digest)]

    def append_update(self, update: Update) -> State:
        """Return the state after `update`."""
        content, progress, settings = update.content, self.progress, self.settings
        offset = progress.correction.offset
        if isinstance(content, Advice):
            advice = replace(content, offset=offset)
        elif original_advice := self.find_copy(update):
            reason = f"These rows repeat batch {original_advice.name!r}, and are not counted again."
            advice = Advice(
                content.name, original_advice.rows, "collect_more", reason, offset, assessed=False
            )
        else:
            advice, progress = assess_batch(
                content, progress, self.reference, settings, update.seed
            )
        history = (*self.history, advice)[-settings.max_history :]
        journal = (*self.journal, JournalEntry(update, self.progress))
        return replace(
            self,
            progress=progress,
            batch_count=self.batch_count + 1,
            history=history,
            digests=(*self.digests, update.digest)[-settings.max_history :],
            journal=journal[len(journal) - _count_kept_entries(journal, len(history), settings) :],
        )

    def roll_back(self, index: int) -> State:
        """Return the state before the batch at the negative `index` of `history`."""
        if -index > len(self.journal):
            limit_text = "cannot replay any batch"
            if self.journal:
                limit_text = f"can replay only from batch {self.history[-len(self.journal)].name!r}"
            raise ValueError(
                f"batch {self.history[index].name!r} cannot be revised: this monitor {limit_text} "
                f"(max_replay={self.settings.max_replay}, and none before replace_reference or "
                "from a version-1 file). To rebuild, create a new Monitor and send all batches "
                "again. If this is a new batch, give it a new name"
            )
        return replace(
            self,
            progress=self.journal[index].previous_progress,
            batch_count=self.batch_count + index,
            history=self.history[:index],
            digests=self.digests[:index],
            journal=self.journal[:index],
        )

    def revise_batch(self, index: int, update: Update) -> State:
        """Return the state with `update` at the negative `index`, and later batches replayed."""
        state = self.roll_back(index)
        return state.append_updates([update, *(entry.update for entry in self.journal[index:][1:])])

    def append_updates(self, updates: Iterable[Update]) -> State:
        state = self
        for update in updates:
            state = state.append_update(update)
        return state

    def replace_reference(self, reference: Reference) -> State:
        """Return the state with a new reference. The latest batches without outcomes stay open."""
        progress = Progress(self.progress.tests_since_alarm, Correction())
        pending_entries: list[JournalEntry] = []
        for entry in reversed(self.journal):
            if isinstance(entry.update.content, StreamBatch):
                break
            pending_entries.append(JournalEntry(entry.update, progress))
        return replace(
            self,
            reference=reference,
            progress=progress,
            reference_start=self.batch_count - len(pending_entries),
            journal=tuple(reversed(pending_entries)),
        )


def _count_kept_entries(
    journal: tuple[JournalEntry, ...], history_length: int, settings: Settings
) -> int:
    """Return how many of the latest entries to retain. Only tested batches count as batches."""
    batch_count = row_count = 0
    for entry_count, entry in enumerate(reversed(journal)):
        if isinstance(batch := entry.update.content, StreamBatch):
            row_count += len(batch.dataset)
            batch_count += not entry.previous_progress.buffered_count
            is_too_large = row_count > MAX_REPLAY_ROWS and batch_count > MIN_REPLAY_BATCHES
            if batch_count > settings.max_replay or is_too_large:
                return min(entry_count, history_length)
    return min(len(journal), history_length)
