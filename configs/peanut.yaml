# Peanut and weeds on bare soil. data/README.md says where to get the photos.
task: segmentation
data:
  format: folder
  root: data/peanut
  classes:
    soil: [0, 0, 0]
    crop: [0, 255, 0]
    weed: [255, 0, 0]
