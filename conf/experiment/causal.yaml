# @package _global_
# Does the model use what the probe reads? docs/results.md has the findings.
sweep:
  grids:
    - model=gpt2,bert-base probe=distance layer=0,3,6,9 rank=64
    - model=gpt2,bert-base probe=distance layer=6 rank=16,256
    - model=gpt2,bert-base probe=distance layer=6 rank=64 control=embeddings,random_init
    - probe=distance control=linear
  evaluations:
    - {of: control=none layer=6 rank=64, with: analysis=behaviour analysis.suite=agreement}
    - {of: "control=none layer=0,6 rank=64", with: analysis=basis}  # layer 0 is its control
    - {of: &edited "control=none layer=3,6,9 rank=16,64", with: analysis=swap analysis.suite=syntaxgym}
    - {of: *edited, with: analysis=erase analysis.suite=syntaxgym}
