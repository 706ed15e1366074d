"""Universal Dependencies through the `datasets` library: from the hub, a folder or files."""

import os
from typing import Any

from pydantic import field_validator

from probes.core.errors import ProbesError, first_line
from probes.core.workspace import absolute
from probes.data.corpora.base import SPLITS, FileDataset, Request
from probes.data.readers import ud_rows
from probes.data.sentence import Corpus

HUB_UD = "universal-dependencies/universal_dependencies"


class HubTreebank(FileDataset):
    """`dataset=hf`: a treebank on the Hugging Face hub, in a folder, or in Parquet or Arrow."""

    own_files_kind = "hf"

    name: str = HUB_UD  # a hub id or a folder
    config: str | None = None  # the treebank, such as en_ewt
    revision: str | None = None

    @field_validator("name")
    @classmethod
    def _folders_are_absolute(cls, name: str) -> str:
        return str(absolute(name)) if absolute(name).is_dir() else name

    def read(self, request: Request) -> Corpus:
        """Read the named files if there are any, and otherwise the dataset `name`."""
        if any(getattr(self, split) for split in SPLITS):
            if self.name != HUB_UD or self.config or self.revision:
                raise ProbesError(
                    "dataset=hf reads either files or a hub dataset, and both are named. Drop "
                    "dataset.name, config and revision, or dataset.train, dev and test."
                )
            return self.read_files(request, ud_rows.read)
        loaded = self._load()
        tables = {"dev" if name == "validation" else name: table for name, table in loaded.items()}
        source = f"{self.name}/{self.config}" if self.config else self.name
        usable_splits = {"train"} if request.training else set(SPLITS)
        if usable_splits.isdisjoint(tables):
            raise ProbesError(
                f"{source} has no train split, only {', '.join(loaded)}. Train on another "
                "treebank, and score this one with `probes evaluate`."
            )
        # Give each table a path, so that `read_files` can hold out the missing splits.
        paths = {split: f"{source}/{split}" for split in SPLITS if split in tables}
        return self.model_copy(update=paths).read_files(
            request, lambda path: ud_rows.sentences(tables[path.name], str(path))
        )

    def _load(self) -> Any:
        """Load the `DatasetDict` from the hub or a folder."""
        if self.name == HUB_UD and not self.config:
            raise ProbesError(
                "dataset.config is not set. Name a treebank, such as dataset.config=en_ewt, or "
                "local Parquet or Arrow files with dataset.train=, dataset.dev= and dataset.test=."
            )
        local = os.path.isdir(self.name)
        if not local and (self.name.startswith((".", "~")) or os.path.isabs(self.name)):
            raise ProbesError(
                f"{self.name}: no such folder. Check dataset.name; a file goes in dataset.train."
            )
        import datasets

        try:
            if local and os.path.isfile(os.path.join(self.name, "dataset_dict.json")):
                return datasets.load_from_disk(self.name)
            return datasets.load_dataset(self.name, self.config, revision=self.revision)
        except MemoryError:
            raise
        except Exception as error:  # the hub, datasets and Arrow share no base class
            raise ProbesError(
                f"Could not load the dataset {self.name} ({first_line(error)}). Check dataset.name"
                f", dataset.config{'' if local else ' and the network'}, or name local Parquet or "
                "Arrow files with dataset.train=, dataset.dev= and dataset.test=."
            ) from None
