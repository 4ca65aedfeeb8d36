# ST-LoRA and the full-rank ensemble (FRE) under 80 shifts, each trained with and without
# augmentation, which the authors call heterogeneous and homogeneous. The values are those of the
# authors' jobs, in github.com/MohamedFarag21/ST_LoRA.
#   agriuq experiment configs/paper/experiment_3a.yaml --out out/paper_3a
title: ST-LoRA, experiment 3a on GrowliFlower-L
seeds: [42, 123, 456, 789, 1337]
config:
  data:
    format: growliflower
    root: data/growliflower
    scale: 1
  model:
    family: segformer
    weights: nvidia/segformer-b2-finetuned-ade-512-512  # research use only
  method:
    name: st_lora
    members: 4
    rank: 8
    alpha: 8
    dropout: 0.1
    targets: [attention, attention_out]  # The authors' names match no feed-forward layer.
    full_modules: [decoder]
    eval_mode: true  # The authors' code never puts the pretrained network in training mode.
  train:
    centres: none  # the paper learns classes alone
    epochs: 101  # snapshots after 41, 61, 81 and 101 epochs; the authors' last 9 reach none
    restart_epochs: 20
    batch_size: 4
    whole_images: true
    augmentation: none
    rare_sampling: 0
    lr: 2.0e-3
    head_lr: 2.0e-3
    clip: null
    precision: bf16
  predict:
    tile: 448  # a whole patch in one pass
settings:
  st_lora:
  st_lora_augmented:
    train.augmentation: [rotation, horizontal_flip]
  fre:
    method.name: full_rank
    method.full_modules: []
    train.lr: 2.0e-4
    train.head_lr: 2.0e-4
  fre_augmented:
    method.name: full_rank
    method.full_modules: []
    train.lr: 2.0e-4
    train.head_lr: 2.0e-4
    train.augmentation: [rotation, horizontal_flip]
scoring:
  shifts:  # The first level of each changes nothing.
    brighter: [
      1, 1.0526, 1.1053, 1.1579, 1.2105, 1.2632, 1.3158, 1.3684, 1.4211, 1.4737,
      1.5263, 1.5789, 1.6316, 1.6842, 1.7368, 1.7895, 1.8421, 1.8947, 1.9474, 2,
    ]
    higher_contrast: [
      1, 1.0526, 1.1053, 1.1579, 1.2105, 1.2632, 1.3158, 1.3684, 1.4211, 1.4737,
      1.5263, 1.5789, 1.6316, 1.6842, 1.7368, 1.7895, 1.8421, 1.8947, 1.9474, 2,
    ]
    noise: [
      0, 0.015, 0.03, 0.045, 0.06, 0.075, 0.09, 0.105, 0.12, 0.135,
      0.15, 0.165, 0.18, 0.195, 0.21, 0.225, 0.24, 0.255, 0.27, 0.285,
    ]
    zoom: [
      1, 1.025, 1.05, 1.075, 1.1, 1.125, 1.15, 1.175, 1.2, 1.225,
      1.25, 1.275, 1.3, 1.325, 1.35, 1.375, 1.4, 1.425, 1.45, 1.475,
    ]
gpu_hours: >-
  At most 240 hours, by the time limits of the authors' jobs: 8 hours to train a run, and 4 to score
  it.
sources:
  data/growliflower: https://phenoroam.phenorob.de/geonetwork/srv/eng/catalog.search#/metadata/cb328232-31f5-4b84-a929-8e1ee551d66a
  data/peanut: git clone https://github.com/ptdkhoa/Peanut-dataset data/peanut
notes:
  - >-
    This file holds none of the paper's scores. Compare the results with its tables, in arXiv
    2608.01530.
stand_in:  # a small convolutional network, and four of the levels
  seeds: [42, 123, 456]
  config:
    data:
      root: data/peanut
      classes:
        soil: [0, 0, 0]
        crop: [0, 255, 0]
        weed: [255, 0, 0]
    model: {family: lite}
    method: {}
    train:  # the same schedule in fewer steps, on crops and at the family's own rates
      steps: 303
      epochs: 101
      restart_epochs: 20
      augmentation: none
      clip: null
    predict: {}
  settings:
    st_lora:
    st_lora_augmented: {train.augmentation: [rotation, horizontal_flip]}
    fre: {method.name: full_rank}
    fre_augmented: {method.name: full_rank, train.augmentation: [rotation, horizontal_flip]}
  scoring:
    shifts:
      brighter: [1.2105, 1.4737, 1.7368, 2]
      higher_contrast: [1.2105, 1.4737, 1.7368, 2]
      noise: [0.06, 0.135, 0.21, 0.285]
      zoom: [1.1, 1.225, 1.35, 1.475]
    images: 12
