# What is a snapshot ensemble good for? Five ways to spend the same training time on peanut.
title: What an ensemble is good for
seeds: [0, 1, 2]
config:
  data:
    root: data/peanut
    classes:
      soil: [0, 0, 0]
      crop: [0, 255, 0]
      weed: [255, 0, 0]
  model:
    family: lite
  train:
    steps: 800  # for all members together
settings:
  st_lora:
    method.name: st_lora
  lora:  # It gets all the augmentation that the ensembles share out among their members.
    method.name: lora
    method.policies: [geometric+photometric+blur_noise+occlusion]
  lora_turned:
    method.name: lora
    method.policies: [geometric+photometric+blur_noise+occlusion]
    predict.views: 4
  deep_ensemble:
    method.name: deep_ensemble
    method.policies: [geometric, photometric, blur_noise, occlusion]
    train.steps: 1150  # On a CPU, a step without adapters takes 0.7 of the time.
  lora_basic:  # A control with lora's default augmentation, which tells the two effects apart.
    method.name: lora
scoring:
  shifts:
    blur: [1.5, 3, 7]
    noise: [0.04, 0.12, 0.25]
    darker: [0.6, 0.25, 0.05]
    saturation: [0.8, 0.4, 0]
    shadows: [0.7, 0.4, 0.18]
    jpeg: [50, 18, 5]
  foreign: [data/wheat]
  images: 12
sources:
  data/peanut: git clone https://github.com/ptdkhoa/Peanut-dataset data/peanut
  data/wheat: https://doi.org/10.3929/ethz-b-000512332
