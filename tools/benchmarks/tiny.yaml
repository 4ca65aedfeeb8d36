# A U-Net too small to be of use. It shows what reading, blending and writing cost.
data:
  root: data/peanut
  classes: {soil: [0, 0, 0], crop: [0, 255, 0], weed: [255, 0, 0]}
model:
  family: smp
  weights: null
  options: {encoder_name: tu-test_resnet, encoder_depth: 2, decoder_channels: [8, 4]}
method: {name: single}
train: {steps: 100, crop: 128, head_lr: 0.01}
predict: {overlap: 16}
