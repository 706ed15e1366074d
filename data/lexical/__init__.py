"""Resources that do not depend on a corpus: phonetic features and WordNet."""
