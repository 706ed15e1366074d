# Any wav2vec 2.0, HuBERT, WavLM or Whisper: a hub id, or a folder written by save_pretrained.
kind: speech
label: ${.name}
name: ???
revision: null
window: null
always_16_bit: false
site: block  # or a module's name within the block, such as feed_forward
