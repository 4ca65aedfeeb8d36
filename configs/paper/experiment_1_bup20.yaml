# One LoRA model against one fully fine-tuned model, on three architectures and without
# augmentation. Each is a run's last snapshot, and no ensemble. The values are those of the authors'
# jobs, in github.com/MohamedFarag21/ST_LoRA.
#   agriuq experiment configs/paper/experiment_1_bup20.yaml --out out/paper_1_bup20
title: ST-LoRA, experiment 1 on BUP20
seeds: [42, 123, 456, 789, 1337]
config:
  data:
    format: bup20
    root: data/bup20
    scale: 1
    splits:  # COCO image ids
      train: [283-344, 408-470]
      val: [345-376, 533-563]
      test: [377-407, 471-532]
  method:
    rank: 8
    alpha: 8
    dropout: 0.1
    eval_mode: true  # The authors' code never puts the pretrained network in training mode.
  train:
    centres: none  # the paper learns classes alone
    epochs: 101  # the authors' last snapshot; they train 9 more epochs, which no score uses
    restart_epochs: 20
    batch_size: 4
    whole_images: true
    augmentation: none
    rare_sampling: 0
    lr: 2.0e-4
    head_lr: 2.0e-4
    clip: null
    precision: bf16
  predict:
    tile: 1280  # a whole frame in one pass
settings:
  mask2former_lora:
    model.family: mask2former
    model.weights: facebook/mask2former-swin-base-ade-semantic  # CC BY-NC
    method.name: lora
    method.targets: [mlp, attention_out, head]
    method.target_modules: [decoder.*.q_proj, decoder.*.k_proj]
    train.precision: fp32
  mask2former_full:
    model.family: mask2former
    model.weights: facebook/mask2former-swin-base-ade-semantic
    method.name: single
    train.min_lr: 2.0e-8
  segformer_lora:
    model.family: segformer
    model.weights: nvidia/segformer-b2-finetuned-ade-512-512  # research use only
    method.name: lora
    method.targets: [attention, attention_out]
    method.full_modules: [decoder]
    train.lr: 2.0e-3
    train.head_lr: 2.0e-3
  segformer_full:
    model.family: segformer
    model.weights: nvidia/segformer-b2-finetuned-ade-512-512
    method.name: single
  eomt_lora:
    data.scale: 512/720  # EoMT sees a frame as two squares of 512
    model.family: eomt
    model.weights: tue-mps/ade20k_semantic_eomt_large_512
    method.name: lora
    method.targets: [attention, attention_out, mlp, decoder, head]
    method.full_modules: [decoder.upscale_block]
    train.batch_size: 2
    predict.tile: 512
    predict.overlap: 113
  eomt_full:
    data.scale: 512/720
    model.family: eomt
    model.weights: tue-mps/ade20k_semantic_eomt_large_512
    method.name: single
    method.full_modules: [decoder]  # so that it trains at head_lr
    train.batch_size: 2
    train.lr: 1.0e-5
    train.head_lr: 1.0e-4
    train.min_lr: 1.0e-6
    train.weight_decay: 0.05
    predict.tile: 512
    predict.overlap: 113
gpu_hours: >-
  At most 150 hours of training, by the time limits of the authors' jobs: 8 hours a run for
  Mask2Former, 4 for SegFormer and 3 for EoMT.
sources:
  data/bup20: http://agrobotics.uni-bonn.de/sweet_pepper_dataset/
  data/peanut: git clone https://github.com/ptdkhoa/Peanut-dataset data/peanut
notes:
  - >-
    This file holds none of the paper's scores. Compare the results with its tables, in arXiv
    2608.01530.
  - >-
    The paper reports 5.5 MB for a LoRA member, against 431.8 MB for a fully fine-tuned one.
  - >-
    The authors also measure energy and CO2, which agriuq does not.
stand_in:  # a small convolutional network and a ViT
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
      steps: 202
      epochs: 101
      restart_epochs: 20
      augmentation: none
      clip: null
    predict: {}
  settings:
    lite_lora: {method.name: lora}
    lite_full: {method.name: single}
    vit_lora: {model.family: vit, method.name: lora, method.targets: [attention, attention_out, mlp]}
    vit_full: {model.family: vit, method.name: single}
