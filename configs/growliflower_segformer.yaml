# SegFormer-B2 on GrowliFlower-L, as the ST-LoRA paper's text describes it: a snapshot at the end
# of each cycle, and an augmentation policy for each member. It wants a GPU.
# The authors' code does otherwise, and the experiments in configs/paper/ follow the code.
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
  targets: [mlp, attention, decoder]
train:
  centres: none  # the paper learns classes alone
  epochs: 100  # five cycles of 20; the first is dropped
  batch_size: 4
  rare_sampling: 0
  exposure: 0  # the light varies in the policies alone
  colour_cast: 0
  distortion: 0
  lr: 2.0e-3
  head_lr: 2.0e-3
  crop: 352  # our choice; the authors train on whole frames
