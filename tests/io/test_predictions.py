import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import reliability_jax as rj

Z = np.array([[0.2, 0.3, 0.5], [0.7, 0.1, 0.2]])


@pytest.fixture
def read(tmp_path):
    def saved_and_read(content, **options):
        path = tmp_path / ("p.csv" if isinstance(content, str) else "p.npz")
        path.write_text(content) if isinstance(content, str) else np.savez(path, **content)
        return rj.io.read_predictions(path, **options)

    return saved_and_read


def test_the_name_says_what_the_numbers_are(read):
    for name, expected in (("probs", Z), ("logits", softmax(Z, axis=1))):
        got = read({name: Z, "labels": [[2], [0]], "unused": np.array([{}])})
        np.testing.assert_allclose(got.predictive.probs, expected)
        assert (got.y.tolist(), got.classes) == ([2, 0], ("0", "1", "2"))
    flagged = read({"probs": Z, "truth": [2, 0]}, logits="probs", target="truth")
    np.testing.assert_allclose(flagged.predictive.probs, softmax(Z, axis=1))


@pytest.mark.parametrize(
    ("text", "options", "classes"),
    [
        ("prob_0,prob_1,prob_2,label\n.2,.3,.5,2\n.7,.1,.2,0", {}, "0 1 2"),
        ("Label,Prob 10,Prob 2,Prob 9\n10.0,.5,.2,.3\n2,.2,.7,.1", {}, "2 9 10"),
        ("id,prob_ant,prob_bee,prob_cat,y\n1,.2,.3,.5,Cat\n2b,.7,.1,.2,ant", {}, "ant bee cat"),
        ("prob_ant,prob_bee,prob_cat,y\n.2,.3,.5,2\n.7,.1,.2,0", {}, "ant bee cat"),
        ("a_p,b_p,c_p,y\n.2,.3,.5,c\n.7,.1,.2,a", {"probs": "*_p"}, "a b c"),
        ("a;b;c;y\n0,2;0,3;0,5;c\n0,7;0,1;0,2;a", {"probs": ["a", "b", "c"]}, "a b c"),
        ("p0,p1,p2,y\n.2,.3,.5,2\n.7,.1,.2,0", {"probs": ["p0", "p1", "p2"]}, "0 1 2"),
        ("prob_c,prob_a,prob_b,y\n.5,.2,.3,c\n.2,.7,.1,a", {"classes": "abc"}, "a b c"),
        ("prob_0,prob_1,prob_2,label\n.2,.3,.5,2\n,,,\n.1,.1,.8,\n.7,.1,.2,0", {}, "0 1 2"),
    ],
)
def test_tables_with_a_column_for_each_class(read, text, options, classes):
    got = read(text, **options)
    np.testing.assert_allclose(got.predictive.probs, Z)
    assert (got.y.tolist(), got.classes) == ([2, 0], tuple(classes.split()))


def test_classes_called_true_and_false_are_matched_by_name(read):
    assert read("prob_true,prob_false,y\n.9,.1,TRUE\n.2,.8,FALSE").y.tolist() == [0, 1]


def test_a_parquet_column_of_lists(tmp_path):
    pd.DataFrame({"probs": list(Z), "label": [2, 0]}).to_parquet(tmp_path / "p.parquet")
    np.testing.assert_allclose(rj.io.read_predictions(tmp_path / "p.parquet").predictive.probs, Z)


@pytest.mark.parametrize(
    ("text", "chances"),
    [
        ("prob,y\n.9,1\n.2,0", [0.9, 0.2]),
        ("prob_ill,y\n.9,ill\n.2,well", [0.9, 0.2]),
        ("prob_0,y\n.9,0\n.2,1", [0.9, 0.2]),
        ("logit,y\n.9,true\n.2,false", expit([0.9, 0.2])),
    ],
)
def test_one_column_is_for_one_event(read, text, chances):
    got = read(text)
    np.testing.assert_allclose(got.predictive.probs[:, 1], chances)
    assert got.y.tolist() == [1, 0]


@pytest.mark.parametrize(
    "text",
    [
        "confidence,correct\n.9,1\n.6,0",
        "confidence,true_label,pred_label\n.9,3,3.0\n.6,1,0",
        "confidence,label,prediction\n.9,cat,Cat\n.6,cat,Dog",
    ],
)
def test_confidences(read, text):
    got = read(text)
    assert (got.predictive.tolist(), got.y.tolist()) == ([0.9, 0.6], [1, 0])


def test_means_and_groups(read):
    got = read("mu,sigma,target,ward\n1,2,3,07\n4,5,6,7b", groups="ward")
    assert (got.predictive.variance.tolist(), got.y.tolist()) == ([4, 25], [3, 6])
    assert got.groups.tolist() == ["07", "7b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"outputs": Z, "labels": [2, 0]}, "none of the usual names.*'outputs'"),
        ({"logits": Z, "probs": Z, "labels": [2, 0]}, "could be read as logits or probs"),
        ({"probs": 2 * Z - 0.3, "labels": [2, 0]}, "probs must be between 0 and 1"),
        ({"probs": Z, "labels": [2, 3]}, "none of the predicted classes: '3'"),
        ({"probs": Z, "labels": [2, 0.5]}, "none of the predicted classes: '0.5'"),
        ({"probs": Z, "labels": np.eye(3)[:2]}, r"'labels' has the shape \(2, 3\)"),
        ({"probs": Z.T, "labels": [2, 0]}, r"\(2,\), beside 'probs' of shape \(3, 2\)"),
        ({"probs": Z.astype(object), "labels": [2, 0]}, "pickled objects"),
        ({"probs": Z[:0], "labels": []}, "no rows"),
        ({"probs": Z}, "target="),
        ("mean,variance,y\n1,2,3", "standard deviations with std="),
        ("mean,std,y\n1,0,3", "std must be finite and positive"),
        ("mean,std,y\n1,1,3\n1,,3", "'std' is missing in row 2"),
        ("confidence,label\n.9,1", "predicted="),
        ("confidence,correct\n90,1", "confidence must be between 0 and 1"),
        ("prob,y\n.9,1\n.1,-1", "must hold 0 and 1"),
        ("confidence,y,pred\n.9,1,cat", "no value in common"),
        ("prob,y\n.9,yes\n.1,no", "must hold 0 and 1"),
    ],
)
def test_refusals_name_the_file_and_the_cause(read, content, message):
    with pytest.raises(ValueError, match=rf"p\.(npz|csv): .*{message}"):
        read(content)


@pytest.mark.parametrize(("name", "message"), [("p.pt", "pickles"), ("p.npz", "not a whole .npz")])
def test_a_pickle_is_refused_under_any_name(tmp_path, name, message):
    (tmp_path / name).write_bytes(pickle.dumps({"logits": Z}))
    with pytest.raises(ValueError, match=message):
        rj.io.read_predictions(tmp_path / name)


@pytest.mark.parametrize("text", ["prob_2,y\n.9,1", "prob_yes,y\n.9,no", "prob_false,y\n.9,true"])
def test_an_event_that_never_came_about(read, text):
    assert read(text).y.tolist() == [0]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("prob_b,prob_a,y\n.9,.1,0", {"classes": "ab"}, "another order"),
        ("prob_0,y\n.9,0", {"classes": "01"}, "where the classes '0', '1' are needed"),
        ("prob_no,y\n.9,no", {"classes": ("not yes", "yes")}, "are needed"),
        ("confidence,pred,truth\n.9,0,0", {"target": "truth"}, "could hold true labels"),
    ],
)
def test_what_could_be_read_backwards_is_refused(read, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **options)


def test_probabilities_rounded_to_two_decimals(read):
    assert read("prob_0,prob_1,prob_2,y\n.34,.34,.33,0").y.tolist() == [0]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("y_pred,actual\n1.5,1\n20,30", {}),
        ("Forecast,scale,observed\n1.5,9,1\n20,9,30", {}),
        ("pred,y,loc\n1.5,1,a\n20,30,b", {}),
        ("mean,truth,y\n1.5,7,1\n20,7,30", {}),
        ("a,variance,y\n1.5,9,1\n20,9,30", {"mean": "a"}),
        ("pred,prob,y\n1.5,.1,1\n20,.2,30", {"kind": "mean"}),
        ({"y_hat": [[1.5], [20]], "y_test": np.uint8([1, 30])}, {}),
    ],
)
def test_point_predictions_are_a_bare_vector(read, content, options):
    got = read(content, **options)
    assert (got.task, got.kind, got.classes, list(got.arrays)) == (
        "regression",
        "mean",
        (),
        ["mean"],
    )
    assert (got.predictive.tolist(), (-got.y).tolist()) == ([1.5, 20], [-1, -30])
    assert "point predictions" in str(got.notes)


@pytest.mark.parametrize(
    ("content", "options", "classes"),
    [
        ("pred,y\nb,b\na,c", {}, "a b c"),
        ("pred_label,y\n10,10\n9,11", {}, "9 10 11"),
        ("pred,y\n1,1.0\n-0.0,2", {}, "0 1 2"),
        ("guess,prob,y\nb,.5,b\na,.5,c", {"predicted": "guess"}, "a b c"),
        ("pred,conf,y\nb,.5,b\na,.5,c", {"kind": "predicted"}, "a b c"),
        ("pred,y\nb,b\nc,a", {"classes": "cba"}, "c b a"),
        ({"preds": ["b", "a", ""], "y": ["b", "c", ""]}, {}, "a b c"),
        ({"preds": [1, 0], "y": [1, 2], "classes": list("zyx")}, {}, "z y x"),
    ],
)
def test_bare_labels_become_one_hot(read, content, options, classes):
    got = read(content, **options)
    assert (got.task, got.kind, got.classes) == ("classification", "predicted", (*classes.split(),))
    assert (got.arrays["probs"].tolist(), got.y.tolist()) == ([[0, 1, 0], [1, 0, 0]], [1, 2])


def test_a_few_whole_numbers_are_labels_unless_told_otherwise(read):
    text = "pred,y\n" + "".join(f"{k},{k}\n" for k in range(10))
    assert "give mean='pred'" in str(read(text).notes)
    others = read(text, mean="pred"), read(text, classes=()), read(text + "0,10")
    assert [got.kind for got in others] == ["mean"] * 3


@pytest.mark.parametrize(
    ("names", "options", "levels"),
    [
        ("q95,q05,q50", {}, [0.05, 0.5, 0.95]),
        ("q_0.9,q_0.05,quantile_0.5", {}, [0.05, 0.5, 0.9]),
        ("P95,P5,P50", {}, [0.05, 0.5, 0.95]),
        ("q97.5,q2.5,median", {}, [0.025, 0.5, 0.975]),
        ("q975,q025,q5", {}, [0.025, 0.5, 0.975]),
        ("90%,5%,50%", {}, [0.05, 0.5, 0.9]),
        ("at90,at10,at50", {"quantiles": "at*"}, [0.1, 0.5, 0.9]),
        ("c,a,b", {"quantiles": list("abc"), "levels": [0.1, 0.2, 0.3]}, [0.1, 0.2, 0.3]),
        ("q3,q1,q2", {"levels": [0.75, 0.25, 0.5]}, [0.25, 0.5, 0.75]),
    ],
)
def test_quantiles_stand_in_the_order_of_their_levels(read, names, options, levels):
    got = read(f"{names},mean,y\n3,1,2,0,7\n6,5,4,0,8\n9,7,8,0,9", **options)
    assert (got.task, got.kind, got.arrays["levels"].tolist()) == (
        "regression",
        "quantiles",
        levels,
    )
    assert got.predictive.values.tolist() == [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
    assert all(words in str(got.notes) for words in ("cross in 1 of 3 rows", "filled in"))


def test_levels_of_an_array_and_of_an_interval(read):
    saved = read({"quantiles": Z, "levels": [0.1, 0.5, 0.9], "y": [1, 2]})
    assert saved.arrays["levels"].tolist() == [0.1, 0.5, 0.9]
    ends = read("upper,lower,pred,y\n3,1,2,7", levels=[0.1, 0.9])
    assert ends.arrays["quantiles"].tolist() == [[1, 3]]
    assert "cross" not in str(ends.notes)
    assert isinstance(read("mean,std,q05,q95,y\n1,1,0,2,1").predictive, rj.Normal)


@pytest.mark.parametrize(
    "names", ["q1,q2,q3", "q1,q5,q9", "q01,q05,q09", "p0,p1,p2", "q25,q5,q75", "q0.5,q25,q75"]
)
def test_names_that_do_not_settle_levels_are_refused(read, names):
    with pytest.raises(rj.InputError, match="Give levels="):
        read(f"{names},y\n1,2,3,4")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("q05,q95,y\n1,2,3", {"levels": [5, 95]}, "between 0 and 1"),
        ("q05,q95,y\n1,2,3", {"levels": [0.5]}, "each of the 2 quantiles"),
        ("lower,upper,y\n1,2,3", {}, "need levels="),
        ({"quantiles": Z, "y": [1, 2]}, {}, "with levels="),
        ("pred,forecast,y\n1,2,3", {}, "any of 'pred', 'forecast'"),
        ("pred,y\n.9,ill\n.1,well", {}, "probs='pred'"),
        ("pred,y\na,a\nc,b", {"classes": "ab"}, "none of the predicted classes: 'c'"),
        ("pred,y\na,a\nb,b", {"classes": ()}, "is not a number"),
        ({"preds": Z, "y": [1, 2]}, {}, "logits='preds' or probs='preds'"),
        ("prob,y\n.9,1", {"kind": "logits"}, "none of the usual names of logits"),
        ("prob,y\n.9,1", {"kind": "logits", "probs": "prob"}, "not logits"),
        ("prob,y\n.9,1", {"slices": "site"}, "no column 'site'"),
    ],
)
def test_other_kinds_are_refused_with_the_remedy(read, content, options, message):
    with pytest.raises(rj.InputError, match=rf"p\.(npz|csv): .*{message}"):
        read(content, **options)


@pytest.fixture
def read_bare(tmp_path):
    def saved_and_read(first, values, second="labels", truth=(2, 0), **options):
        np.save(tmp_path / first, values)
        np.save(tmp_path / second, truth)
        labels = tmp_path / f"{second}.npy"
        return rj.io.read_predictions(tmp_path / f"{first}.npy", labels=labels, **options)

    return saved_and_read


def test_a_file_name_or_kind_says_what_a_bare_array_is(read_bare, read, tmp_path):
    np.testing.assert_allclose(read_bare("val_logits", Z).predictive.probs, softmax(Z, axis=1))
    for got in (
        read_bare("y_pred_proba", Z),
        read_bare("logits", Z, kind="probs"),
        read({"probs": Z, "y": [1, 1]}, labels=tmp_path / "labels.npy"),
    ):
        assert (got.arrays["probs"].tolist(), got.y.tolist()) == (Z.tolist(), [2, 0])
    assert read_bare("y_pred", [0.5, 1.5]).kind == "mean"
    assert read_bare("predLabels", [50, 0]).kind == "predicted"
    assert read_bare("conf", [0.5, 0.9], "correct", [1, 0]).y.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("outputs", Z), {}, "kind="),
        (("log_probs", Z), {}, "kind="),
        (("labels", [2, 0], "logits", Z), {}, "swapped"),
        (("y_true", [2, 0], "y_pred", [1, 0]), {"kind": "mean"}, "swapped"),
        (("a", [2, 0], "b", Z), {"kind": "logits"}, "swapped"),
        (("logits", Z, "y", [0, 1, 1, 0]), {}, "different splits"),
        (("logits", Z.T), {}, "transposed"),
        (("logits", Z, "y", np.eye(3)[:2]), {}, "one-hot"),
        (("logits", Z, "y", np.array([{}, {}])), {}, "pickled"),
        (("conf", [0.5, 0.9], "y", [1, 0]), {}, "correct.npy"),
        (("logits", Z), {"groups": "id"}, "groups="),
    ],
)
def test_slips_with_two_files_are_named(read_bare, arguments, options, message):
    with pytest.raises(rj.InputError, match=message):
        read_bare(*arguments, **options)


@pytest.mark.parametrize(
    ("rows", "message"), [(10**12, "limit is 1,024 MiB"), (10**7, "cut short")]
)
def test_a_size_is_refused_from_the_header(tmp_path, rows, message):
    with (tmp_path / "logits.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, 10)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(rj.InputError, match=message):
        rj.io.read_predictions(tmp_path / "logits.npy", labelled=None)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("prob,ward\n.9,a\n.2,b", {}),
        ("prob,ward,y\n.9,a,\n.2,b,NA", {}),
        ("conf,ward,pred,y\n.9,a,cat,\n.2,b,,", {}),
        ("prob,ward,y\n.9,a,1\n.2,b,0", {"target": "ill"}),
        ({"pred": [0.9, 0.2], "ward": ["a", "b"], "y": [np.nan] * 2}, {}),
    ],
)
def test_targets_are_read_only_if_there_are_any(read, content, options):
    got = read(content, labelled=None, groups="ward", slices="ward", **options)
    assert (got.y, got.groups.tolist(), got.slices["ward"].tolist()) == (None, [*"ab"], [*"ab"])
    assert "no true values" in str(got.notes)


def test_slices_and_other_columns_follow_the_rows_that_are_kept(read):
    text = ",id,prob,y,land,age\n0,007,.9,1,NA,NA\n1,8,.5,,FR,1\n2,1e5,.2,0.0,,30\n"
    got = read(text, labelled=None, slices=["Land", "age", "y"], keep_others=True)
    assert {name: own.tolist() for name, own in got.slices.items()} == {
        "land": ["NA", "(missing)"],
        "age": ["(missing)", "30"],
        "y": ["1", "0.0"],
    }
    assert got.others.to_csv(index=False).split() == [
        ",id,y,land,age",
        "0,007,1,NA,NA",
        "2,1e5,0.0,,30",
    ]


def test_long_ids_survive_parquet_and_npz(read, tmp_path):
    ids = [2**63 - 1, 2**63 - 2]
    pd.DataFrame({"id": ids, "probs": list(Z), "y": [2, 0]}).to_parquet(tmp_path / "p.pq")
    arrays = {"id": ids, "probs": Z, "y": [2, 0], "features": Z, "pickled": np.array([{}, {}])}
    for got in (
        rj.io.read_predictions(tmp_path / "p.pq", keep_others=True),
        read(arrays, keep_others=True),
    ):
        assert got.others.to_dict("list") == {"id": list(map(str, ids)), "y": ["2", "0"]}


@pytest.mark.parametrize(
    ("names", "guess", "y"),
    [
        ("conf,pred,y", ".9,{}", [1, 1, 1, 1]),
        ("pred,y", "{}", [1, 1, 1, 0]),
        ("prob_leave,prob_stay,y", ".5,.5", [1, 1, 1, 0]),
        ("prob_stay,y", ".5", [1, 1, 1, 0]),
    ],
)
def test_a_label_in_another_case_is_the_same_class_and_is_said_to_be(read, names, guess, y):
    rows = [f"{guess.format(label.lower())},{label}" for label in ("stay", "stay", "Stay", "leave")]
    got = read("\n".join([names, *rows]))
    assert (got.y.tolist(), len(got.classes)) == (y, 2)
    assert any("'Stay'" in note for note in got.notes if not note.startswith("In column"))


def test_letters_that_the_model_tells_apart_stay_apart(read):
    assert read("conf,pred,y\n.9,a,a\n.9,A,a\n.9,A,A").y.tolist() == [1, 0, 1]
    assert read("pred,y\nab,ab\nab,Ab", categorical="y").classes == ("Ab", "ab")
    unlabelled = read("pred\nab\nAb\nab\ncd", labelled=None)
    assert unlabelled.classes == ("ab", "cd")
    assert "'Ab' (1) as 'ab'" in str(unlabelled.notes)


def test_long_ids_in_a_parquet_file_stay_apart(tmp_path):
    ids, path = 10**18 + np.arange(60), tmp_path / "p.parquet"
    pd.DataFrame({"prob": 0.5, "y": ids % 2, "id": ids}).to_parquet(path)
    assert rj.io.read_predictions(path, groups="id").groups.tolist() == list(map(str, ids))
    np.testing.assert_array_equal(rj.io.read_table(path).frame["id"], ids.astype(float))
