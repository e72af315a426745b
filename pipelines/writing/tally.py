"""Notes what goes into a chunk or a shard, and makes the shard's receipt of that."""

import base64
import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from pipelines.planning.rows import Row
from pipelines.planning.shard_task import ShardTask
from pipelines.source_image import SourceBoxes
from pipelines.writing.duplicates import mark_of
from pipelines.writing.receipt import Receipt
from tfrecord_kit.format.features import Label
from tfrecord_kit.format.index import BlockCutter
from tfrecord_kit.format.labels import NO_LABEL
from tfrecord_kit.format.manifest import Shard
from tfrecord_kit.format.origins import KnownReject, Origin, OriginsLine, encode_line


@dataclass
class RecordTally:
    """The records and rejects so far, of a chunk or a shard."""

    origins: list[Origin] = field(default_factory=list)
    labels: Counter[int] = field(default_factory=Counter)
    conversions: Counter[str] = field(default_factory=Counter)
    changes: Counter[str] = field(default_factory=Counter)
    rejects: list[KnownReject] = field(default_factory=list)
    totals: Counter[int] = field(default_factory=Counter)  # Objects or pixels, by class.
    most: int = 0  # Of those, in one record.
    annotations: Counter[str] = field(default_factory=Counter)
    marks: bytearray = field(default_factory=bytearray)

    def note_record(self, row: Row, origin: Origin, label: Label, value: Any) -> None:
        self.origins.append(origin)
        for number in (NO_LABEL,) if value is None else label.counted(value):
            self.labels[number] += 1
        if row.annotation and (totals := label.totals(value)):
            self.totals.update(totals)
            self.most = max(self.most, sum(totals.values()))
        self.marks += mark_of(row, origin, label)
        if row.match and row.match.change:
            self.changes[row.match.change] += 1

    def note_reject(self, row: Row, reason: str, detail: str) -> None:
        copy_of = row.match.copy_of if row.match else 0
        self.rejects.append(
            KnownReject(row.id, row.size, row.judged_version, reason, detail, copy_of)
        )
        if row.annotation:
            count = len(row.annotation.names) if isinstance(row.annotation, SourceBoxes) else 1
            self.annotations["of_rejected_images"] += count

    def add(self, other: "RecordTally") -> None:
        self.origins += other.origins
        self.labels.update(other.labels)
        self.conversions.update(other.conversions)
        self.changes.update(other.changes)
        self.totals.update(other.totals)
        self.most = max(self.most, other.most)
        self.annotations.update(other.annotations)
        self.rejects += other.rejects
        self.marks += other.marks

    def receipt(self, task: ShardTask, crc32c: int, loader_version: str | None) -> Receipt:
        origins, split = self.origins, task.shard.split
        cutter = BlockCutter(task.shard.block_bytes)
        for origin in origins:
            cutter.add(origin.record_bytes)
        rejects = (
            {"id": reject.id, "reason": reject.reason, "detail": reject.detail, "split": split}
            for reject in self.rejects
        )
        line = OriginsLine(crc32c, loader_version, origins, self.rejects, task.former)
        return Receipt(
            shard=Shard(
                name=task.shard.name,
                split=split,
                num_records=len(origins),
                num_bytes=cutter.num_bytes,
                crc32c=crc32c,
            ),
            cut=task.cut,
            blocks=tuple(cutter.blocks),
            label_counts=tuple(self.labels.items()),
            label_totals=tuple(self.totals.items()),
            most=self.most,
            annotations=dict(+self.annotations),
            encodings=tuple(sorted({origin.encoding for origin in origins})),
            image_sizes=tuple(sorted({(origin.height, origin.width) for origin in origins})[:2]),
            conversions=task.revision.conversions if task.revision else dict(self.conversions),
            changes=dict(self.changes),
            rejects=dict(Counter(reject.reason for reject in self.rejects)),
            reject_lines="".join(json.dumps(reject) + "\n" for reject in rejects),
            marks=base64.b64encode(self.marks).decode(),
            origins=base64.b64encode(encode_line(line)).decode(),
        )
