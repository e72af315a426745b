from pipelines.labels.label_file import LabelFile, OpenTable, read_label_rows


def rows_of(path, *, task=None, warn=lambda _: None, **choices):
    return list(read_label_rows([OpenTable(LabelFile(path, **choices), task)], task, warn))
