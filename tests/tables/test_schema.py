import numpy as np
import pandas as pd
import pytest

from sfv_gym.tables import Schema, infer_schema

N = 200
RNG = np.random.default_rng(0)


def kind(source, name):
    features = infer_schema(source, min_share=0.01).features
    return next((feature.kind for feature in features if feature.column == name), "skip")


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("x", RNG.normal(size=N), "number"),
        ("x", RNG.lognormal(0, 2, N), "log"),
        ("x", RNG.choice([4, 9, 11], N), "category"),
        ("level", RNG.integers(10, size=N), "number"),
        ("music_type", RNG.integers(40, size=N).astype(float), "category"),
        ("x", RNG.choice(["(0,10]", "[10,50)", "50+"], N), "category"),
        ("x", RNG.choice(["20,43", "20", "43,7", "7"], N), "tags"),
        ("x", RNG.choice(["[8, 27]", "[8]"], N), "tags"),
        ("x", RNG.choice(["Drama|Comedy", "Drama"], N), "tags"),
        ("x", [f"{x:.2f}".replace(".", ",") for x in RNG.uniform(0, 9, N)], "number"),
        ("x", [*RNG.normal(size=N), "UNKNOWN"], "number"),
        ("x", RNG.permutation(N), "skip"),
        ("x", RNG.choice(["2022-04-10", "2022-04-11"], N), "skip"),
        ("x", [f"look at this clip, number {i}" for i in range(N)], "skip"),
        ("x", [f"{x:.1f}".replace(".", ",") for x in RNG.uniform(5, 90, N)], "number"),
        ("duration", ["12,25", "45,75", "30", "8,25"], "number"),
        ("x", RNG.choice(["1,2", "2", "3,4", "4", "1"], N), "tags"),
        ("x", pd.cut(RNG.normal(size=N), 4), "category"),
        ("x", pd.period_range("2020-01-01", periods=N), "skip"),
    ],
    ids=range(19),
)
def test_kinds(name, cells, expected):
    assert kind(pd.DataFrame({name: cells}), name) == expected


def test_pairs_beside_semicolons_are_ambiguous_unless_the_name_tells(tmp_path):
    (tmp_path / "cards.csv").write_text(
        "x;tag\n1,2;1,2\n2,3;2,3\n3;3\n" + "1,2;1,2\n2,3;2,3\n3;3\n" * 5
    )
    assert infer_schema(tmp_path / "cards.csv", columns=["tag"]).features[0].kind == "tags"
    with pytest.raises(ValueError, match="--kind x=tags"):
        kind(tmp_path / "cards.csv", "x")


def test_pasted_spaces_and_full_width_digits_are_read_as_plain_ones():
    plain = pd.DataFrame({"town": ["New York", "Bonn"] * 3, "x": ["1.5", "2", "7.25"] * 2})
    pasted = plain.replace({"New York": "New\u00a0York", "1.5": "\uff11\uff0e\uff15"})
    schema = infer_schema(plain)
    assert infer_schema(pasted) == schema
    assert np.array_equal(schema.encode(pasted), schema.encode(plain))


TOWNS = pd.DataFrame(
    {"town": ["Paris", "Köln", "Lyon"] * 20, "tags": ["Pets|News", "Pets", "Art"] * 20}
)


def test_a_level_matches_whatever_its_case():
    schema, shouted = infer_schema(TOWNS), TOWNS.map(str.upper)
    assert np.array_equal(schema.encode(shouted), schema.encode(TOWNS))
    typed = TOWNS.replace({"Paris": "Paris.", "Lyon": "\uff2c\uff59\uff4f\uff4e"})
    assert np.array_equal(schema.encode(typed), schema.encode(TOWNS))
    assert schema.extended(shouted).names == schema.names
    assert infer_schema(pd.concat([TOWNS, shouted[:9]])).names == schema.names


def test_a_table_whose_levels_are_mostly_unknown_is_refused():
    schema = infer_schema(TOWNS)
    older = schema.to_dict()
    for feature in older["features"]:
        del feature["shares"]
    renamed = TOWNS.replace({"Paris": "PAR", "Köln": "CGN"})
    for saved in (schema, Schema.from_dict(older)):
        with pytest.raises(ValueError, match="'town' has unknown levels in 67%"):
            saved.encode(renamed)
    few, unfilled = renamed[:3], TOWNS.assign(town=[None] * 59 + ["Bonn"])
    assert schema.encode(few)[:, -3:].sum() == 1
    assert not schema.encode(unfilled)[:, -3:].any()


def test_levels_that_were_always_rare_are_no_reason_to_refuse():
    towns = pd.DataFrame({"town": ["Paris"] * 80 + [f"village {i}" for i in range(120)]})
    assert infer_schema(towns).encode(towns).sum() == 80


@pytest.mark.parametrize("errors", [["#DIV/0!"], ["#DIV/0!", "#WERT!"] * 30], ids=["one", "many"])
def test_a_formula_error_among_numbers_is_neither_a_gap_nor_a_level(errors):
    table = pd.DataFrame({"rate": [*errors, *np.linspace(0, 1, N)]})
    with pytest.raises(ValueError, match=r"'rate' holds '#DIV/0!'.*formula error"):
        infer_schema(table)
    assert infer_schema(table, kinds={"rate": "skip"}).names == ["constant"]


def test_a_formula_error_is_refused_in_a_category_and_harmless_in_unused_text():
    titled = TOWNS.assign(title=["#NAME?", *(f"clip {i}" for i in range(59))])
    schema = infer_schema(titled)
    np.testing.assert_array_equal(schema.encode(titled), infer_schema(TOWNS).encode(TOWNS))
    with pytest.raises(ValueError, match="'town' holds '#REF!'"):
        schema.encode(TOWNS[:3].replace("Lyon", "#REF!"))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Unknown, not given", *map(str, range(18, 70))], "number"),
        (["25, 26", *map(str, range(18, 70))], "number"),
        (["unknown", *(f"{x * 70_001:,}" for x in range(40))], "number"),
        ([f"Jan {day}, 2022" for day in range(1, 30)], "skip"),
        (["$20,000", "$35,000"], "category"),
        (["1|2", "2|3", *"123" * 10], "tags"),
        (["unknown", *["20,43", "20", "43,7", "7"] * 5], "tags"),
    ],
)
def test_a_comma_does_not_make_a_list(cells, expected):
    features = infer_schema(pd.DataFrame({"x": cells * 2}), decimal=".").features
    assert next((feature.kind for feature in features), "skip") == expected
