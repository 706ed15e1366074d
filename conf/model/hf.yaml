# Any text model on the Hugging Face hub, a folder written by save_pretrained, or a PEFT adapter's.
kind: text
label: ${.name}
name: ???
revision: null
window: null
batch_tokens: 2048
always_16_bit: false
site: block  # or a module's name within the block, such as mlp
spacing: words  # or text: the sentence as it was written
start_token: auto  # or true, or false
