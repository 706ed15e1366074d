import nbformat
import torch
from nbclient import NotebookClient
from transformers import GPT2Config, GPT2LMHeadModel

from tests.support import ROOT, tiny_tokenizer


def test_the_tutorial_runs_in_a_kernel_and_shows_its_figures(tmp_path):
    tokenizer, model = tiny_tokenizer(), tmp_path / "tiny"
    torch.manual_seed(0)
    sizes = GPT2Config(vocab_size=len(tokenizer), n_embd=48, n_layer=3, n_head=2, n_positions=256)
    GPT2LMHeadModel(sizes).save_pretrained(model)
    tokenizer.save_pretrained(model)

    notebook = nbformat.read(ROOT / "examples" / "tutorial.ipynb", as_version=4)
    (settings,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    settings.source += f"""
MODEL, LAYERS = {str(model)!r}, [1, 2]
DATA = {{"dataset": "demo", "dataset.sentences": 150, "recipe.max_steps": 20}}
ERASURE |= {{"analysis.limit": 2, "analysis.draws": 1, "analysis.refit": False}}"""
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()

    shown = [
        out.data for cell in notebook.cells for out in cell.get("outputs", ()) if "data" in out
    ]
    assert sum("image/png" in each for each in shown) == 2  # both layer curves
    assert sum("image/svg+xml" in each for each in shown) == 1  # the tree
    assert (tmp_path / "tutorial/mine-causal/erase/scores/items.csv").is_file()
