# Mask2Former Swin-B on GrowliFlower-L, as the ST-LoRA paper's text describes it: a snapshot at the end
# of each cycle, and an augmentation policy for each member. It wants a GPU.
# The authors' code does otherwise, and the experiments in configs/paper/ follow the code.
data:
  format: growliflower
  root: data/growliflower
  scale: 1
model:
  family: mask2former
  weights: facebook/mask2former-swin-base-ade-semantic  # CC BY-NC
method:
  name: st_lora
  members: 4
  rank: 32
  alpha: 32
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
  lr: 2.0e-4
  head_lr: 2.0e-4
  crop: 352  # our choice; the authors train on whole frames
