"""Generated text: a grammar, nested sentences, nonsense words and swapped phrases."""
