# The Mask2Former runs of experiment 2 under 19 shifts. With that experiment's --out, its finished
# runs are not trained again. The values are those of the authors' jobs, in
# github.com/MohamedFarag21/ST_LoRA.
#   agriuq experiment configs/paper/experiment_3b.yaml --out out/paper_2_mask2former
title: ST-LoRA, experiment 3b on BUP20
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
    name: st_lora
    members: 4
    rank: 8
    alpha: 8
    dropout: 0.1
    targets: [attention, mlp, decoder_attention, decoder_mlp, head]
    eval_mode: true  # The authors' code never puts the pretrained network in training mode.
  train:
    centres: none  # the paper learns classes alone
    epochs: 101  # snapshots after 41, 61, 81 and 101 epochs; the authors' last 9 reach none
    restart_epochs: 20
    batch_size: 4
    whole_images: true
    augmentation: none
    rare_sampling: 0
    lr: 2.0e-4
    head_lr: 2.0e-4
    clip: null
    precision: fp32
  predict:
    tile: 1280  # a whole frame in one pass
settings:
  baseline:
  rank_2: {method.rank: 2}
  rank_4: {method.rank: 4}
  rank_16: {method.rank: 16}
  rank_32: {method.rank: 32}
  rank_64: {method.rank: 64}
  rank_128: {method.rank: 128}
  rank_256: {method.rank: 256}
  alpha_1: {method.alpha: 1}
  alpha_2: {method.alpha: 2}
  alpha_4: {method.alpha: 4}
  alpha_16: {method.alpha: 16}
  alpha_32: {method.alpha: 32}
  alpha_64: {method.alpha: 64}
  dropout_0.05: {method.dropout: 0.05}
  dropout_0.15: {method.dropout: 0.15}
  dropout_0.2: {method.dropout: 0.2}
  dropout_0.25: {method.dropout: 0.25}
  dropout_0.3: {method.dropout: 0.3}
  enc_attn: {method.targets: [attention, head]}
  enc_ffn: {method.targets: [mlp, head]}
  dec_attn: {method.targets: [decoder_attention, head]}
  dec_ffn: {method.targets: [decoder_mlp, head]}
  enc_attn+enc_ffn: {method.targets: [attention, mlp, head]}  # also the authors' "encoder only"
  enc_attn+dec_attn: {method.targets: [attention, decoder_attention, head]}
  enc_attn+dec_ffn: {method.targets: [attention, decoder_mlp, head]}
  enc_ffn+dec_attn: {method.targets: [mlp, decoder_attention, head]}
  enc_ffn+dec_ffn: {method.targets: [mlp, decoder_mlp, head]}
  dec_attn+dec_ffn: {method.targets: [decoder_attention, decoder_mlp, head]}
  enc_attn+enc_ffn+dec_attn: {method.targets: [attention, mlp, decoder_attention, head]}
  enc_attn+enc_ffn+dec_ffn: {method.targets: [attention, mlp, decoder_mlp, head]}
  enc_attn+dec_attn+dec_ffn: {method.targets: [attention, decoder_attention, decoder_mlp, head]}
  enc_ffn+dec_attn+dec_ffn: {method.targets: [mlp, decoder_attention, decoder_mlp, head]}
  decoder_in_full:
    method.targets: [attention, mlp, head]
    method.full_modules: [decoder.queries.decoder]
scoring:
  shifts:
    darker: [0.8, 0.65, 0.5]
    contrast: [0.8, 0.65, 0.5]
    noise: [0.05, 0.1, 0.2]
    truncated_blur: [1, 2, 3]
    zoom: [1.1, 1.25, 1.5]
    translation_right: [0.05, 0.1, 0.15]
    flips: [left to right]
gpu_hours: >-
  At most 1,020 hours beyond experiment 2's 1,360, by the time limit of the authors' jobs, which is
  6 hours to score a run.
sources:
  data/bup20: http://agrobotics.uni-bonn.de/sweet_pepper_dataset/
  data/peanut: git clone https://github.com/ptdkhoa/Peanut-dataset data/peanut
notes:
  - >-
    This file holds none of the paper's scores. Compare the results with its tables, in arXiv
    2608.01530.
stand_in:  # a ViT, whose new decoder always trains in full
  seeds: [42, 123]
  config:
    data:
      root: data/peanut
      classes:
        soil: [0, 0, 0]
        crop: [0, 255, 0]
        weed: [255, 0, 0]
    model: {family: vit}
    method: {rank: 8, alpha: 8, dropout: 0.1, targets: [attention, mlp]}
    train:  # the same schedule in fewer steps, on crops and at the family's own rates
      steps: 202
      epochs: 101
      restart_epochs: 20
      augmentation: none
      clip: null
    predict: {}
  settings:
    baseline:
    rank_2: {method.rank: 2}
    rank_32: {method.rank: 32}
    alpha_1: {method.alpha: 1}
    alpha_32: {method.alpha: 32}
    dropout_0.3: {method.dropout: 0.3}
    enc_attn: {method.targets: [attention]}
    enc_ffn: {method.targets: [mlp]}
  scoring:
    images: 6
