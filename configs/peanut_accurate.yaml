# The accurate recipe. For data of your own, copy all below `data` into your config.
# Run agriuq calibrate afterwards: it trains long enough to be a little too sure.
task: segmentation
data:
  format: folder
  root: data/peanut
  classes:
    soil: [0, 0, 0]
    crop: [0, 255, 0]
    weed: [255, 0, 0]
model:
  shrink: 0.64  # patches of 9 pixels instead of 14
method:
  members: 3
  first_cycle: null
  blocks: 8
  rank: 16
  policies: [photometric, blur_noise, basic]
train:
  steps: 3000
  crop: 180
  rare_sampling: 0.25
predict:
  tile: 180
  overlap_share: 0.375
