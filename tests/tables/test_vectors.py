"""A column of lists of numbers gives the features that a column for each number would."""

import duckdb
import numpy as np
import pandas as pd
import pytest

from sfv_gym.tables import Schema, infer_schema

VECTORS = np.random.default_rng(0).normal(size=(50, 12)).round(4)
LISTS = pd.DataFrame({"id": range(50), "embedding": VECTORS.tolist()})
ARRAYS = LISTS.assign(embedding=list(VECTORS))


@pytest.mark.parametrize("frame", [LISTS, ARRAYS], ids=["lists", "arrays"])
@pytest.mark.parametrize("form", ["frame", "csv", "jsonl", "parquet"])
def test_every_form_gives_the_numbers(frame, form, tmp_path):
    table = frame if form == "frame" else tmp_path / f"users.{form}"
    if form == "csv":
        frame.to_csv(table, index=False)
    elif form == "jsonl":
        frame.to_json(table, orient="records", lines=True)
    elif form == "parquet":
        duckdb.from_df(frame).write_parquet(str(table))
    infer_schema(table, exclude=["id"]).save(tmp_path / "schema.json")
    schema = Schema.load(tmp_path / "schema.json").extended(table)
    assert schema.names == [f"embedding[{i}]" for i in range(12)]
    np.testing.assert_allclose(schema.encode(table), VECTORS, rtol=1e-6)


def test_an_empty_cell_is_zeros():
    frame = pd.DataFrame({"v": [None, [], [0.5, 1], [2, 3], [0.5, 1]]})
    assert infer_schema(frame).encode(frame).tolist() == [
        [0, 0],
        [0, 0],
        [0.5, 1],
        [2, 3],
        [0.5, 1],
    ]


@pytest.mark.parametrize("cell", ["[1.5]", "[1.5, nan]", "[1.5, ..., 2]", "word"])
def test_another_length_or_a_gap_is_refused(cell):
    schema = infer_schema(pd.DataFrame({"v": [[0.5, 1], [2, 3]]}))
    with pytest.raises(ValueError, match="'v' must hold lists of 2 finite numbers"):
        schema.encode(pd.DataFrame({"v": [cell]}))


@pytest.mark.parametrize(
    ("cells", "kind"),
    [(["[8, 27]", "[8, 3]"], "tags"), (["[0.5, 1.5)", "[1.5, 2.5)"], "category")],
)
def test_whole_numbers_and_intervals_are_no_vectors(cells, kind):
    assert infer_schema(pd.DataFrame({"v": cells * 10})).features[0].kind == kind
