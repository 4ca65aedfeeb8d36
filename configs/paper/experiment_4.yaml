# ST-LoRA against the full-rank ensemble (FRE), MC dropout, DDU and post-hoc calibrators, on
# Mask2Former with augmentation: clean, shifted and out of distribution. The values are those of the
# authors' jobs, in github.com/MohamedFarag21/ST_LoRA.
#   agriuq experiment configs/paper/experiment_4.yaml --out out/paper_4
title: ST-LoRA, experiment 4 on BUP20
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
  model:
    family: mask2former
    weights: facebook/mask2former-swin-base-ade-semantic  # CC BY-NC
  method:
    members: 4
    eval_mode: true  # The authors' code never puts the pretrained network in training mode.
  train:
    centres: none  # the paper learns classes alone
    epochs: 101  # snapshots after 41, 61, 81 and 101 epochs; the authors' last 9 reach none
    restart_epochs: 20
    batch_size: 16  # 4 on each of the authors' 4 GPUs. Lower it if your GPU is too small.
    whole_images: true
    augmentation: [horizontal_flip, translation, colour_jitter, blur, noise, edge_blur, erasing]
    cutmix: 0.5
    rare_sampling: 0
    lr: 2.0e-4
    head_lr: 2.0e-4
    min_lr: 2.0e-8
    clip: null
    precision: bf16
  predict:
    tile: 1280  # a whole frame in one pass
settings:
  st_lora:
    method.name: st_lora
    method.rank: 32
    method.alpha: 32
    method.dropout: 0.1
    method.targets: [mlp, attention_out, head]
    method.target_modules: [decoder.*.q_proj, decoder.*.k_proj]
    train.batch_size: 4
    train.min_lr: 2.0e-6
    train.precision: fp32
  fre:
    method.name: full_rank
  mc_dropout:
    method.name: mc_dropout
    method.targets: [head]
    method.dropout: 0.5
    train.epochs: 110
  ddu:
    method.name: ddu
    method.target_modules: ["*"]
    method.spectral_bound: null
    train.epochs: 110
  single:  # FRE's last snapshot, for the calibrators
    method.name: single
scoring:
  calibrators: [temperature, vector, dirichlet, local_temperature]
  shifts:
    truncated_blur: [1.5, 3, 5, 7, 10]
    noise: [0.04, 0.08, 0.12, 0.18, 0.25]
    darker: [0.6, 0.4, 0.25, 0.1, 0.05]
    contrast: [0.6, 0.4, 0.25, 0.1, 0.05]
    saturation: [0.8, 0.6, 0.4, 0.15, 0]
    unaligned_translation: [0.2, 0.3, 0.4, 0.5, 0.6]
    unaligned_turns: [top to bottom, 90°, 180°, 270°, one diagonal]
  foreign: [data/growliflower, data/butom21]
gpu_hours: >-
  At most 2,935 hours of training, by the time limits of the authors' jobs, which differ widely for
  like work: 7 GPU hours a run for ST-LoRA, 20 for MC dropout, 96 for DDU, and 232 for FRE and so
  for single.
sources:
  data/bup20: http://agrobotics.uni-bonn.de/sweet_pepper_dataset/
  data/growliflower: https://phenoroam.phenorob.de/geonetwork/srv/eng/catalog.search#/metadata/cb328232-31f5-4b84-a929-8e1ee551d66a
  data/butom21: https://arxiv.org/abs/2607.14934
  data/peanut: git clone https://github.com/ptdkhoa/Peanut-dataset data/peanut
  data/wheat: https://doi.org/10.3929/ethz-b-000512332
published:
  st_lora: {growliflower.image.total.auroc: "0.9981"}
notes:
  - >-
    Of the paper's scores, this file holds only the AUROC on far-OOD images, which we take to be the
    entropy's. The others are in arXiv 2608.01530.
  - >-
    The authors put their calibrators on one fully fine-tuned model, which is the setting single.
    They take 80 small steps on 30 images of val, where ours are fitted to convergence on all of it.
    Their Meta-Cal and selective scaling are left out.
  - >-
    As in the authors' code, translation and turns move the image and not its labels. They measure
    the confidence in predictions that must be wrong, and not robustness.
  - >-
    The authors stretch foreign images to the size of BUP20's frames, and define sIoU, PPV and mean
    F1 otherwise than SegmentMeIfYouCan, which agriuq follows.
stand_in:  # a small convolutional network, with wheat as the foreign images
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
      augmentation: [horizontal_flip, translation, colour_jitter, blur, noise, edge_blur, erasing]
      cutmix: 0.5
      clip: null
    predict: {}
  settings:
    st_lora: {method.name: st_lora, method.rank: 32}
    fre: {method.name: full_rank}
    mc_dropout:
      method.name: mc_dropout
      method.targets: [head]
      method.dropout: 0.5
      train.epochs: 110
    ddu:
      method.name: ddu
      method.target_modules: ["*"]
      method.spectral_bound: null
      train.epochs: 110
    single: {method.name: single}
  scoring:
    foreign: [data/wheat]
    images: 8
