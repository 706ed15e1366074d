import csv
import io
import shutil
import subprocess

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import stats

import probes
from tests.report.planted import PER_DOCUMENT, SENTENCES, plant

NAMES = [
    "EleutherAI/pythia-1.4b-deduped-v0_finetuned_on_wikitext_103",
    "meta-llama/Meta-Llama-3.1-70B-Instruct-bnb-4bit",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "FacebookAI/xlm-roberta-large-finetuned-conll03-english",
    r"R&D 50% #1 $x^$ \end{table*}",
    "<script>alert(1)</script>",
    "哈工大/中文-roberta-wwm-ext-large Łódź ħ",
    "_" + "W" * 70,
]
pytestmark = pytest.mark.filterwarnings("ignore:Glyph")


@pytest.fixture(scope="module")
def eight(tmp_path_factory):
    root = tmp_path_factory.mktemp("eight")
    for index, model in enumerate(NAMES):
        for layer in (1, 2):
            plant(root, {"uuas": 0.5 + index / 20, "dspr": 0.7}, model=model, layer=layer)
        plant(root, {"uuas": 0.3}, model=model, layer=0, control="embeddings")
    plant(root, {"uuas": 0.4}, layer=0, control="linear")
    return root


def looks(figure):
    return {
        line.get_label(): (line.get_color(), line.get_marker()) for line in figure.axes[0].lines
    }


def test_eight_long_names_fit_a_column_in_full(eight):
    figure = probes.make_report(eight, metrics="uuas").figures["layer_curves"]
    assert isinstance(figure, Figure)
    figure.savefig(pdf := io.BytesIO(), format="pdf")
    assert b"/Type3" not in pdf.getvalue()
    figure.draw_without_rendering()
    (legend,), (axes,) = figure.legends, figure.axes
    written = {"".join(text.get_text().split()) for text in legend.texts}
    assert written >= {"".join(name.split()) for name in NAMES}
    box, plot = legend.get_window_extent(), axes.get_window_extent()
    assert all(figure.bbox.contains(*corner) for corner in box.corners())
    assert not box.overlaps(plot)
    assert (figure.get_figwidth(), plot.height / figure.dpi > 1.5) == (3.3, True)
    assert min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text()) >= 7


def test_a_model_keeps_its_look_and_a_baseline_is_a_broken_line(eight):
    figures = probes.make_report(eight).figures
    first, second = looks(figures["layer_curves"]), looks(figures["layer_curves_dspr"])
    assert [len({first[name][part] for name in NAMES}) for part in (0, 1)] == [8, 8]
    assert all(first[name] == second[name] for name in NAMES)
    fewer = probes.make_report(eight, runs={"model": NAMES[1:3]}, names={NAMES[1]: "Llama"})
    assert looks(fewer.figures["layer_curves"])["Llama"] == first[NAMES[1]]
    for line in figures["layer_curves"].axes[0].lines:
        assert line.is_dashed() == (line.get_marker() == "None") == (line.get_label() not in NAMES)


def test_the_figure_its_csv_and_the_table_share_one_scale(eight, tmp_path):
    report = probes.make_report(eight, metrics="uuas", split="test", out=tmp_path)
    with (tmp_path / "layer_curves.csv").open(encoding="utf-8") as file:
        scores = [float(row["score"]) for row in csv.DictReader(file) if row["series"] == NAMES[0]]
    line = next(
        x for x in report.figures["layer_curves"].axes[0].lines if x.get_label() == NAMES[0]
    )
    stored = probes.read_runs(eight).query("model == @NAMES[0] and control == 'none'")["test/uuas"]
    assert list(line.get_ydata()) == scores == pytest.approx(list(100 * stored))
    assert report.tables["table"].set_index("name").UUAS[NAMES[0]] in scores
    assert "<script" not in report._repr_html_()


@pytest.mark.parametrize("engine", ["pdflatex", "xelatex"])
def test_the_latex_compiles(eight, tmp_path, engine):
    found = (
        shutil.which(engine) and subprocess.run(["kpsewhich", "adjustbox.sty"], stdout=-1).stdout
    )
    if not found:
        pytest.skip(f"needs {engine} and the adjustbox package")
    probes.make_report(eight, metrics="uuas", out=tmp_path)
    tables = "".join(rf"\input{{{path.name}}}" for path in tmp_path.glob("*.tex"))
    start = r"\documentclass{article}\usepackage{booktabs,adjustbox}\begin{document}"
    (tmp_path / "paper.tex").write_text(start + tables + r"\end{document}")
    command = [engine, "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1000:]
    assert "Float too large" not in done.stdout


def test_breakdown_intervals_are_over_documents(tmp_path):
    """Each document is all right or all wrong, so it tells no more than one word does."""
    right = np.random.default_rng(0).random(SENTENCES // PER_DOCUMENT) < 0.6

    def word(sentence, relation, depth, found, scored=1):
        tree = {"head": 1, "gold_head": 1, "relation": "dep", "gold_relation": relation}
        more = {"arc_length": 12, "depth": depth, "scored": scored, "found": int(found)}
        return {"sentence": sentence} | tree | more

    words = [
        word(s, "obj", 2, right[s // PER_DOCUMENT]) for s in range(SENTENCES) for _ in range(4)
    ]
    words += [word(0, "rare", 9, True), word(0, "rare", 9, False), word(0, "punct", 1, 0, scored=0)]
    plant(tmp_path, {"uuas": 0.6}, words=words)
    data = probes.make_report(tmp_path).data
    relations = data["uuas_breakdown"].set_index("relation")
    assert relations["count"].to_dict() == {"obj": 4 * SENTENCES, "rare": 2}
    assert list(relations.score) == pytest.approx([100 * right.mean(), 50])
    expected = stats.ttest_1samp(100.0 * right, 0).confidence_interval()
    assert tuple(relations.loc["obj", ["low", "high"]]) == pytest.approx(tuple(expected), abs=2.5)
    assert np.isnan(relations.low["rare"])
    assert list(data["uuas_breakdown_depth"].depth) == ["2", "8+"]
    assert list(data["uuas_breakdown_arc_length"].arc_length) == ["10+"]


def test_breakdowns_agree_with_those_of_the_run(polar_run):
    data, run = probes.make_report(polar_run).data, probes.Run(polar_run)
    both = probes.make_report(polar_run, metrics="uuas").data
    for way, name in (("relation", ""), ("arc_length", "_arc_length")):
        stored = run._results.breakdowns[f"dev/uuas_by_{way}"]
        found = both[f"uuas_breakdown{name}"].set_index(way).score.to_dict()
        assert found == pytest.approx({k.lstrip("0"): 100 * v["score"] for k, v in stored.items()})
    depths = data["tree_las_breakdown_depth"]
    total = np.average(depths.score, weights=depths["count"])
    assert total == pytest.approx(100 * run.metrics["dev/tree_las"])


def test_stored_breakdowns_are_shown_without_intervals(tmp_path):
    stored = {"dev/parseval_f1_by_sentence_length": {"01-10": {"score": 0.8, "count": 40}}}
    stored["dev/parseval_recall_by_label"] = {"NP": {"score": 0.5, "count": 9}}
    plant(tmp_path, {"parseval_f1": 0.6}, more={"breakdowns": stored})
    tables = probes.make_report(tmp_path).tables
    assert tables["parseval_f1_breakdown"].values.tolist() == [["1-10", 40, 80]]
    assert tables["parseval_recall_breakdown"].values.tolist() == [["NP", 9, 50]]
    assert "too little for intervals" in tables["parseval_f1_breakdown"].attrs["caption"]
