# @package _global_
# Does the model use what the probe reads? docs/results.md has the findings, and a smaller run.
sweep:
  grids:
    - model=gpt2,bert-base probe=distance layer=3,6,9 rank=64
    - model=gpt2,bert-base probe=distance layer=6 rank=16,256
    - model=gpt2,bert-base probe=distance layer=6 rank=64 control=embeddings,random_init
    - probe=distance control=linear
  evaluations:
    - {of: control=none layer=6 rank=64, with: analysis=behaviour analysis.suite=agreement}
    - {of: control=none layer=6 rank=64, with: analysis=basis}
    - {of: &edited "control=none rank=16,64", with: analysis=swap analysis.suite=syntaxgym}
    - {of: *edited, with: analysis=erase analysis.suite=syntaxgym}
