# One LoRA model against one fully fine-tuned model, on SegFormer-B2 and B4 and without
# augmentation. Each is a run's last snapshot, and no ensemble. The values are those of the authors'
# jobs, in github.com/MohamedFarag21/ST_LoRA.
#   agriuq experiment configs/paper/experiment_1_growliflower.yaml --out out/paper_1_growliflower
title: ST-LoRA, experiment 1 on GrowliFlower-L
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
    name: lora
    rank: 8
    alpha: 8
    dropout: 0.1
    targets: [attention, attention_out]  # The authors' names match no feed-forward layer.
    full_modules: [decoder]
    eval_mode: true  # The authors' code never puts the pretrained network in training mode.
  train:
    centres: none  # the paper learns classes alone
    epochs: 101  # the authors' last snapshot; they train 9 more epochs, which no score uses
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
  b2_lora:
  b2_full:
    method.name: single
    method.full_modules: []
    train.lr: 2.0e-4
    train.head_lr: 2.0e-4
  b4_lora:
    model.weights: nvidia/segformer-b4-finetuned-ade-512-512
  b4_full:
    model.weights: nvidia/segformer-b4-finetuned-ade-512-512
    method.name: single
    method.full_modules: []
    train.lr: 2.0e-4
    train.head_lr: 2.0e-4
gpu_hours: >-
  At most 160 hours of training, by the time limit of the authors' jobs, which is 8 hours a run.
sources:
  data/growliflower: https://phenoroam.phenorob.de/geonetwork/srv/eng/catalog.search#/metadata/cb328232-31f5-4b84-a929-8e1ee551d66a
  data/peanut: git clone https://github.com/ptdkhoa/Peanut-dataset data/peanut
notes:
  - >-
    This file holds none of the paper's scores. Compare the results with its tables, in arXiv
    2608.01530.
stand_in:  # a small convolutional network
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
      steps: 505
      epochs: 101
      restart_epochs: 20
      augmentation: none
      clip: null
    predict: {}
  settings:
    lite_lora: {method.name: lora}
    lite_full: {method.name: single}
