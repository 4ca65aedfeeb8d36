default:
  title: The default model
  commands: [python tools/benchmark.py datasets data --out out/datasets --model default]
  hardware: CPUs of a kind that was not recorded
  tables:
  - - [the default's clean mIoU, peanut, wheat, potato, soy, coffee, rust, mean]
    - [with the current defaults, '0.828', '0.796', '0.828', '0.694', '0.920', '0.918', '0.831']
baselines:
  title: Baselines on six datasets
  commands: [python tools/benchmark.py datasets data --out out/datasets]
  hardware: one Zen 3 core beside another busy core
  settings: [train.colour_cast=0, train.distortion=0]
  tables:
  - - [dataset, model, scale, steps, minutes, mIoU, against the default, NLL, best member's mIoU, best member's NLL, shifted NLL, best member's, foreground ECE]
    - [peanut, default, '1', '700', '17.9', '0.827', '', '0.0824', '0.828', '0.0834', '0.113', '0.111', '0.013']
    - [peanut, lora, '1', '700', '18.6', '0.829', +0.002 (+0.001 to +0.004), '0.0822', '', '', '0.119', '', '0.012']
    - [peanut, lite, '1', '1000', '8.0', '0.815', -0.012 (-0.021 to -0.004), '0.0894', '0.813', '0.0906', '0.200', '0.203', '0.010']
    - [peanut, unet, '1', '468', '20.6', '0.789', -0.038 (-0.057 to -0.022), '0.1058', '', '', '0.312', '', '0.013']
    - [wheat, default, '1', '700', '17.6', '0.798', '', '0.2936', '0.799', '0.2856', '0.339', '0.341', '0.135']
    - [wheat, lora, '1', '700', '18.4', '0.796', -0.002 (-0.005 to +0.001), '0.3012', '', '', '0.378', '', '0.145']
    - [wheat, lite, '1', '1000', '6.4', '0.803', +0.005 (+0.002 to +0.009), '0.2911', '0.803', '0.2832', '0.545', '0.702', '0.135']
    - [wheat, unet, '1', '463', '18.7', '0.784', -0.014 (-0.028 to -0.005), '0.2998', '', '', '0.421', '', '0.142']
    - [potato, default, '1', '700', '16.7', '0.835', '', '0.0177', '0.836', '0.0175', '0.112', '0.113', '0.003']
    - [potato, lora, '1', '700', '18.4', '0.832', -0.003 (-0.008 to +0.002), '0.0187', '', '', '0.114', '', '0.002']
    - [potato, lite, '1', '1000', '7.3', '0.833', -0.002 (-0.013 to +0.010), '0.0182', '0.835', '0.0180', '0.131', '0.136', '0.010']
    - [potato, unet, '1', '426', '18.4', '0.808', -0.027 (-0.039 to -0.014), '0.0226', '', '', '0.267', '', '0.019']
    - [soy, default, '0.7', '700', '17.0', '0.679', '', '0.3210', '0.707', '0.3225', '0.146', '0.133', '0.017']
    - [soy, lora, '0.7', '700', '18.2', '0.663', -0.016 (-0.081 to +0.003), '0.3207', '', '', '0.171', '', '0.027']
    - [soy, lite, '0.7', '1000', '7.5', '0.677', -0.002 (-0.087 to +0.062), '0.3381', '0.697', '0.3332', '0.208', '0.225', '0.019']
    - [soy, unet, '0.7', '448', '16.9', '0.413', -0.266 (-0.383 to -0.120), '0.3944', '', '', '0.262', '', '0.067']
    - [coffee, default, '0.25', '700', '18.8', '0.934', '', '0.0138', '0.936', '0.0137', '0.108', '0.090', '0.001']
    - [coffee, lite, '0.25', '1000', '7.5', '0.934', +0.001 (-0.003 to +0.004), '0.0139', '0.934', '0.0141', '0.212', '0.231', '0.001']
    - [coffee, unet, '0.25', '500', '20.5', '0.900', -0.033 (-0.062 to -0.010), '0.0229', '', '', '0.286', '', '0.006']
    - [rust, default, '0.25', '700', '17.7', '0.918', '', '0.0175', '0.923', '0.0166', '0.031', '0.030', '0.013']
    - [rust, lora, '0.25', '700', '18.1', '0.920', +0.001 (-0.007 to +0.007), '0.0178', '', '', '0.037', '', '0.026']
    - [rust, lite, '0.25', '1000', '7.3', '0.915', -0.003 (-0.012 to +0.006), '0.0206', '0.913', '0.0209', '0.066', '0.066', '0.037']
    - [rust, unet, '0.25', '513', '21.2', '0.911', -0.007 (-0.016 to +0.003), '0.0214', '', '', '0.147', '', '0.025']
accurate-recipe:
  title: The accurate recipe
  note: It adapts eight blocks at rank 16 for 3,000 steps, on images enlarged 1.6 times. Its temperature was fitted on all 60 `val` photos, including three copies of training photos.
  commands: [agriuq train configs/peanut.yaml --out runs/peanut, agriuq calibrate runs/peanut, agriuq evaluate runs/peanut --out out/scores, agriuq train configs/peanut_accurate.yaml --out runs/accurate, agriuq calibrate runs/accurate, agriuq evaluate runs/accurate --out out/accurate]
  hardware: one core
  settings: [train.colour_cast=0, train.distortion=0]
  tables:
  - - [peanut, 'minutes of training, on one core', mIoU, weed IoU, NLL, ECE, foreground ECE, error AUROC]
    - [the default, 18 (Zen 3), '0.827', '0.612', '0.0824', '0.0016', '0.013', '0.942']
    - ['the accurate recipe, with `predict.overlap=84`', 46 (Zen 5), '0.847', '0.658', '0.0704', '0.0004', '0.006', '0.954']
ood:
  title: Out-of-distribution detection
  commands: [agriuq ood runs/peanut --foreign data/wheat --out out/ood]
  hardware: 2 cores of an AMD EPYC (Zen 4)
  settings: [train.colour_cast=0, train.distortion=0]
  tables:
  - - ['AUROC, with FPR95 in brackets', wheat photos, wheat pasted into peanut photos (synthetic)]
    - ['`novelty`', 1.000 (0.00), 0.961 (0.16)]
    - ['`total`, the ensemble''s entropy', 0.859 (0.77), 0.934 (0.21)]
    - ['`epistemic`, its mutual information', 0.843 (0.83), 0.927 (0.25)]
    - [DDU's density on the ensemble's features, 0.912 (0.42), 0.518 (0.91)]
another-flight:
  title: Another flight
  setup: [agriuq init data/potato/west --out potato.yaml, agriuq train potato.yaml --out runs/potato, agriuq calibrate runs/potato]
  commands: [python tools/benchmark.py flights runs/potato --mosaic data/potato/east, python tools/benchmark.py flights runs/peanut]
  hardware: one Zen 5 core
  tables:
  - - [mIoU, clean, green 7%, green 15%, evening, 'blue, flat', 4 × coarser, blur of σ 5]
    - ['potato, default', '0.828', '0.827', '0.827', '0.819', '0.816', '0.795', '0.728']
    - ['`lite`', '0.831', '0.831', '0.830', '0.828', '0.822', '**0.313**', '**0.020**']
    - [student, '0.833', '0.833', '0.832', '0.827', '0.821', '0.775', '0.575']
    - ['`lite` from strokes', '0.798', '0.797', '0.793', '0.773', '', '', '']
    - ['`lite` without casts and distortion', '0.839', '**0.314**', '', '0.781', '', '0.744', '']
    - ['peanut, default', '0.828', '0.827', '0.826', '0.829', '0.825', '', '']
    - ['`lite`', '0.816', '0.811', '0.812', '0.815', '0.807', '0.794', '0.574']
    - [student, '0.823', '0.819', '0.819', '0.822', '0.819', '', '']
another-flight-intervals:
  title: Intervals on another flight
  note: The runs and the synthetic changes are those of the results page. Each cell is the share of the 90% cover intervals that are written, and in brackets the share of those that hold, in percent. Red, green and blue are multiplied by 0.93, 1.07, 0.93 (green 7%); 0.85, 1.15, 0.85 (green 15%); 0.75, 0.70, 0.62 (evening); and 0.9, 1, 1.15 after a gamma of 0.8 (blue, flat). The run from strokes has 150 simulated strokes and 60 check windows, from `python tools/benchmark.py walk data/potato/west --out out/project`. The rules were chosen on the `val` of potato and peanut, and on soy's later dates. The correction of red against blue was added after the east strip had shown a loss of 0.046 in blue light.
  commands: [python tools/benchmark.py flights runs/potato --mosaic data/potato/east, python tools/benchmark.py flights runs/peanut]
  hardware: one Zen 5 core
  tables:
  - - [intervals, clean, green 7%, green 15%, evening, 'blue, flat', 4 × coarser, blur of σ 5]
    - ['potato, default', 100 (98), 100 (98), 100 (97), 100 (96), 100 (94), 100 (99), '0']
    - ['`lite`', 100 (94), 100 (94), 100 (95), 100 (95), 100 (93), '0', '0']
    - [student, 100 (92), 100 (93), 100 (94), 100 (93), 100 (93), 100 (99), '0']
    - ['`lite` from strokes', 100 (92), 100 (92), 100 (90), 100 (89), '', '', '']
    - ['`lite` without casts, distortion and trials', 100 (92), '0', '', 100 (87), '', '0', '']
    - ['peanut, default', 100 (97), 100 (96), 100 (97), 98 (97), 72 (98), '', '']
    - ['`lite`', 100 (100), 100 (100), 100 (100), 100 (99), 97 (97), 5 (100), '0']
    - [student, 100 (98), 100 (96), 100 (96), 100 (96), 95 (98), '', '']
intervals-under-shift:
  title: Intervals under every shift
  note: 'The run is `lite`, on 30 of peanut''s test photos. Each cell is the share of the 90% cover intervals that are written, and in brackets the share of those that hold. The 83% are five of six intervals. The rule errs towards empty intervals: a blur of σ 1.5 costs only 0.01 of mIoU, and empties 43% of them.'
  commands: [python tools/benchmark.py flights runs/peanut_lite --severity 1 --severity 3 --severity 5 --images 30]
  hardware: one Zen 5 core
  tables:
  - - [tried in `calibrate`, severity 1, '3', '5', never tried, '1', '3', '5']
    - ['`blur`', 57 (100), '0', '0', '`motion_blur`', 97 (98), 10 (100), 7 (100)]
    - ['`noise`', 100 (100), '0', '0', '`resolution`', 97 (100), 83 (100), '0']
    - ['`darker`', 100 (98), 97 (100), '0', '`shadows`', 100 (100), 93 (98), 3 (100)]
    - ['`brighter`', 90 (100), 43 (100), 10 (**83**), '`zoom`', 100 (98), 100 (98), 90 (94)]
    - ['`contrast`', 97 (100), 13 (100), '0', '`rotation`', 100 (98), 100 (97), 100 (97)]
    - ['`saturation`', 100 (100), 87 (100), '0', '`translation`', 100 (100), 100 (98), '0']
    - ['`white_balance`', 100 (95), 97 (98), 7 (100), '`flips`', 100 (100), 100 (100), 100 (100)]
    - ['`tint`', 100 (100), 97 (100), '0', '', '', '', '']
    - ['`jpeg`', 100 (98), 97 (98), '0', '', '', '', '']
beside-nodata:
  title: Beside nodata
  note: Nodata is cut into potato's east strip. The table gives the wrong pixels within 24 pixels of it, as a multiple of those in the intact strip.
  commands: [python tools/benchmark.py edges runs/potato data/potato/east]
  hardware: one Zen 5 core
  tables:
  - - ['', default, '`lite`', student]
    - [slanted borders, '1.20', '1.13', '1.11']
    - [holes, '1.13', '1.05', '1.08']
patchy-weed:
  title: A patchy weed
  note: A simulated weed grows densely in 3% of the windows. Each cell is the share of the whole field's 90% intervals that are written, and in brackets the share of those that hold. **The last row fails:** where the map is blind to the patches, nothing shows them until a window meets one.
  commands: [python tools/benchmark.py patchy]
  hardware: a CPU, in a simulation
  tables:
  - - [weed outside the patches, the map finds of the patches, 9 windows, 30 windows]
    - [none, 90%, 26 (100), 59 (100)]
    - ['', half, 25 (100), 60 (100)]
    - ['', nothing, 26 (100), 60 (98)]
    - ['thin, everywhere', 90%, 100 (100), 100 (99)]
    - ['', half, 100 (100), 100 (99)]
    - ['', nothing, 100 (**24**), 100 (**58**)]
cover-intervals:
  title: Cover intervals on peanut
  note: Each photo is one plot. The figures are means over 200 random splits into 58 calibration photos and 59 scored photos, for which the expected coverage is 91.5%. The same command finds 12,344 wrong pixels in the 20 locations that `scout` chooses, which is 3.5 times the 3,494 in 20 random locations with plants.
  commands: [python tools/field_trial.py runs/peanut]
  hardware: 2 cores of an AMD EPYC (Zen 4)
  settings: [train.colour_cast=0, train.distortion=0]
  tables:
  - - [90% interval for weed cover, contains the true cover, 'median width, in percentage points', interval score (lower is better)]
    - ['**`plots`**', 91.9%, '2.52', '4.68']
    - [conformal prediction with a constant width, 91.4%, '3.58', '5.96']
    - ['one fixed interval, with no model', 91.3%, '9.85', '21.41']
spray-simulation:
  title: The spray map's miss rate
  note: The figures come from `simulate` in that test file. Images hold log-normal amounts of weed, and a patch is an image with five times the usual weed, which the model hardly sees. Each row is a mean over 400 calibrations at `--miss 0.05`, in which a refusal misses nothing. **With patches and few images, the maps that are written miss more:** 7.7% with 24 images and 10% with 60, for one patch in 30.
  commands: [python tools/dev.py test tests/calibration/test_pooled_miss.py]
  hardware: a CPU, in a simulation
  tables:
  - - [simulated field, images, missed of all weed, with a bound on the mean alone, refused]
    - [no patches, '60', 3.0%, 3.3%, 0%]
    - [one image in 30 is a patch, '24', 4.6%, 8.1%, 40%]
    - ['', '60', 3.4%, 12.4%, 67%]
    - ['', '200', 3.4%, 14.3%, 0%]
    - [one in 10, '60', 0.5%, 14.8%, 84%]
nonconformity-scores:
  title: Other nonconformity scores
  note: Each cell is the interval score in points, with each `val` photo left out in turn; lower is better. A cover's error is divided by the column's heading, where s is the mean of p(1 − p). Soy's crop scores badly because one `val` photo lacks its labels.
  commands: [python tools/benchmark.py intervals out/datasets/*/default out/season/first]
  hardware: 2 cores of an AMD EPYC (Zen 4)
  settings: [train.colour_cast=0, train.distortion=0]
  tables:
  - - ['', photos, 's, in use', s + 0.005, √s, √(cover (1 − cover)), '1']
    - ['peanut, crop', '57', '3.63', '3.55', '3.43', '5.30', '3.87']
    - ['peanut, weed', '57', '4.98', '5.42', '6.15', '5.76', '7.33']
    - [wheat, '12', '26.92', '27.63', '32.03', '35.54', '38.76']
    - ['potato, crop', '43', '1.20', '1.04', '0.99', '1.15', '1.34']
    - ['potato, weed', '43', '1.21', '1.12', '1.22', '1.07', '1.68']
    - ['soy, crop', '29', '21.77', '22.21', '23.05', '23.83', '24.95']
    - ['soy, caruru weed', '29', '3.02', '3.50', '2.24', '2.67', '7.20']
    - ['soy, grassy weed', '29', '1.65', '2.23', '1.60', '1.02', '5.00']
    - ['coffee, leaf', '25', '0.78', '0.80', '0.80', '0.76', '0.78']
    - ['coffee, symptom', '25', '0.52', '0.70', '0.66', '0.68', '0.76']
    - [rust, '8', '1.04', '1.57', '1.54', '1.61', '1.83']
    - ['soy''s first three dates, crop', '12', '2.50', '3.16', '3.44', '3.66', '4.57']
    - ['the same, caruru weed', '12', '2.99', '4.26', '3.74', '3.49', '5.05']
    - ['the same, grassy weed', '12', '1.01', '1.05', '1.03', '1.03', '1.05']
grown-crop:
  title: A crop that has grown
  commands: [python tools/benchmark.py season data/soy --out out/season]
  hardware: 2 cores of an AMD EPYC (Zen 4)
  tables:
  - - [photos, 'mean error, in points', intervals written, that hold]
    - ['72', '12.7', '2', '2']
continued-run:
  title: Continuing a run on a grown crop
  note: Ten of soy's later photos are added to the data, and the other 62 are scored. Continuing learns the grown crop as well as training afresh, but less of the weeds.
  commands: [python tools/benchmark.py season data/soy --out out/season]
  hardware: 2 cores of an AMD EPYC (Zen 4)
  settings: [train.colour_cast=0, train.distortion=0]
  tables:
  - - ['', steps, mIoU, soy IoU]
    - [continued with `--from`, '175', '0.608', '0.878']
    - [trained afresh, '700', '0.745', '0.877']
rare-class-sampling:
  title: Rare-class sampling
  note: Each pair of runs differs only in `train.rare_sampling`, and `field.yaml` is what `init` writes for the data. The plan's rule was made from these three, and its choice is in bold.
  commands: [agriuq train field.yaml --set train.rare_sampling=0.25 --out runs/field]
  hardware: one Zen 3 core
  settings: [train.colour_cast=0, train.distortion=0]
  tables:
  - - [data, the rarest class, score, at 0, at 0.25]
    - [soy, '0.22% of the labels, in 20 photos', mIoU on the `val` crops of `log.csv`, '0.490', '**0.683**']
    - ['potato, with `lite`', '0.83%, in 94 blocks', mIoU on `val`, '0.802', '**0.804**']
    - [soy's first three dates, '0.002%, in one photo', mIoU on the `val` crops, '**0.890**', '0.883']
    - ['', '', 'soy cover''s error on later dates, in points', '**5.3**', '16']
draft:
  title: The draft alone
  note: A `lite` run learns the draft of potato's west strip, and is scored on the east one. Each baseline gets the threshold that is best on the east strip itself. The draft is no better than a well-chosen threshold.
  commands: [python tools/benchmark.py draft data/potato/west/mosaic.tif data/potato/east --out out/draft]
  hardware: 2 Zen 3 cores
  settings: [train.colour_cast=0, train.distortion=0]
  tables:
  - - ['', plant IoU]
    - [the run on the draft, '0.830']
    - ['excess green of the chromatic coordinates, 2g − r − b', '0.830']
    - ['excess green, 2G − R − B', '0.823']
strokes:
  title: Strokes
  commands: [python tools/benchmark.py corrections data/potato/west --test data/potato/east --out out/loop --finish 3, python tools/benchmark.py corrections data/peanut --out out/peanut_loop --finish 1]
  hardware: a Zen 3
  settings: [train.colour_cast=0, train.distortion=0]
  tables:
  - - ['', views, seed, 0 strokes, '25', '50', '75', '100', '125', '150', the finished run]
    - [potato, next, '0', '0.621', '0.700', '0.741', '0.756', '0.755', '0.747', '0.760', '0.758']
    - ['', '', '1', '0.617', '0.667', '0.683', '0.726', '0.741', '0.756', '0.759', '0.777']
    - ['', '', '2', '0.620', '0.673', '0.743', '0.763', '0.767', '0.762', '0.760', '0.795']
    - ['', random, '0', '0.621', '0.671', '0.701', '0.656', '0.701', '0.710', '0.733', '']
    - ['', '', '1', '0.617', '0.665', '0.693', '0.720', '0.727', '0.723', '0.738', '']
    - ['', '', '2', '0.620', '0.659', '0.685', '0.701', '0.710', '0.728', '0.735', '']
    - [peanut, next, '0', '0.549', '0.678', '0.733', '0.750', '0.770', '0.773', '0.775', '0.792']
    - ['', '', '1', '0.544', '0.653', '0.697', '0.725', '0.756', '0.762', '0.765', '']
    - ['', '', '2', '0.537', '0.639', '0.725', '0.747', '0.759', '0.764', '0.767', '']
    - ['', random, '0', '0.549', '0.671', '0.702', '0.734', '0.739', '0.746', '0.746', '']
    - ['', '', '1', '0.544', '0.664', '0.713', '0.723', '0.733', '0.727', '0.738', '']
    - ['', '', '2', '0.537', '0.608', '0.688', '0.711', '0.733', '0.762', '0.769', '']
stands:
  title: Counts from clicks
  commands: [python tools/benchmark.py stands data/maize out/maize --gsd 0.0033, agriuq evaluate out/maize/run --out out/maize/scores, python tools/benchmark.py stands data/maize out/four --gsd 0.0033 --photos 4]
  hardware: an Intel Xeon at 2.6 GHz
  tables:
  - - ['19 maize plots of 80 plants: mean absolute error; F1', '6,793 clicks in 81 plots', 336 clicks in 4]
    - ['**agriuq**', '**3.11**; 0.959', '**5.26**; 0.937']
    - [peaks of excess green, 4.68; 0.927, 6.42; 0.934]
    - [the mean count, '6.06', '6.16']
count-intervals:
  title: Intervals of counts from clicks
  commands: [python tools/benchmark.py count-intervals out/maize/run]
  hardware: an Intel Xeon at 2.6 GHz
  tables:
  - - ['90% intervals, calibrated on 17', tried on, 'hold, %', width, mean true count]
    - [plots, plots, '88.9', '12.6', '81.6']
    - [plots, quarters, '94.9', '5.6', '20.4']
    - [quarters, plots, '90.3', '15.4', '81.7']
    - [quarters, quarters, '91.2', '4.8', '20.4']
trees:
  title: Trees in four bands
  note: A tree is found if a point lies within 6 m. The default takes 2,300 steps, and was not measured. Nine of the ten tiles get an interval. All of those hold, but they are 54 trees wide.
  commands: [python tools/benchmark.py stands data/trees out/trees --metres 6]
  hardware: an Intel Xeon at 2.6 GHz
  settings: [train.steps=1200]
  tables:
  - - [10 tiles of 44 trees, mean absolute error, bias, F1]
    - [agriuq, '5.80', '-2.60', '0.671']
    - [peaks of excess green, '9.30', '+7.30', '0.507']
    - [the mean count, '10.85', '+6.35', '']
clicks:
  title: A trial by clicks alone
  commands: [python tools/benchmark.py clicks data/maize --out out/clicks]
  hardware: an Intel Xeon at 2.6 GHz
  settings: [train.steps=1080, 'train.augmentation=basic,geometric,photometric']
  tables:
  - - [20 maize plots, confirmed, plants in them, clicks]
    - [squares that teach, '18', '347', '66']
    - [count windows, '15', '239', '37']
  - - [mean absolute error, 'with an interval, %', 'hold, %', width]
    - ['3.95', '100', '95', '20.3']
counts:
  title: Stand counts
  setup: [agriuq init data/potato/west --out potato.yaml, agriuq train potato.yaml --set model.family=lite --out runs/lite, agriuq calibrate runs/lite]
  commands: [python tools/benchmark.py counts runs/lite data/potato/west data/potato/east]
  hardware: an Intel Xeon at 2.6 GHz
  tables:
  - - [summed absolute error of the plots' counts; all plants found, 'potato, 132 plants', 'weed, 188 plants']
    - ['**`plots --count`**', '**6.5%**; 127', '**18.0%**; 165']
    - [the same without a calibration, 8.8%; 123, 46.5%; 270]
    - [excess green, 13.9%; 124, 20.6%; 200]
plot-intervals:
  title: Intervals of plots
  commands: [python tools/benchmark.py plots runs/lite data/potato/east]
  hardware: an Intel Xeon at 2.6 GHz
  tables:
  - - [90% intervals, 'plot, m', class, 'cover: hold', 'width, points', without narrowing, 'count: hold', width, mean true count]
    - [blocks, 2 × 2, potato, '87.8', '0.85', '0.97', '97.9', '2.6', '4.7']
    - [blocks, 2 × 2, weed, '97.3', '0.74', '0.90', '98.7', '8.0', '5.8']
    - [blocks, 2 × 8, potato, '99.6', '0.68', '0.94', '99.0', '7.2', '18.1']
    - [blocks, 2 × 8, weed, '100.0', '0.54', '0.88', '99.6', '27.6', '22.7']
    - [blocks, 5 × 5, potato, '99.6', '0.72', '1.02', '98.8', '10.8', '29.9']
    - [blocks, 5 × 5, weed, '100.0', '0.54', '0.91', '99.7', '43.9', '38.3']
    - [quarters, 2 × 2, potato, '88.6', '0.91', '1.35', '96.8', '3.5', '4.7']
    - [quarters, 2 × 2, weed, '97.8', '0.77', '1.07', '97.2', '9.0', '5.8']
    - [quarters, 2 × 8, potato, '99.7', '0.81', '1.31', '96.7', '10.7', '18.1']
    - [quarters, 2 × 8, weed, '100.0', '0.70', '1.05', '97.7', '31.2', '22.7']
    - [quarters, 5 × 5, potato, '99.8', '0.87', '1.42', '96.3', '16.5', '29.9']
    - [quarters, 5 × 5, weed, '100.0', '0.71', '1.09', '97.2', '49.2', '38.3']
whole-field:
  title: The whole field's cover
  note: The strip's cover is estimated from 30 random windows, in 5,000 draws. Two spoilt maps stand for biased models.
  commands: [python tools/benchmark.py field runs/lite data/potato/east]
  hardware: a Zen 3
  settings: [train.colour_cast=0, train.distortion=0]
  tables:
  - - [map, class, 'mapped, %', 'true, %', 90% intervals hold, 'width, points', as a share of the windows' alone]
    - [the run's, potato, '4.41', '4.41', 89.8%, '0.26', '0.08']
    - ['', weed, '0.72', '0.66', 90.3%, '0.24', '0.42']
    - [plants 3 cm too wide, potato, '6.29', '4.41', 91.1%, '1.52', '0.46']
    - ['', weed, '1.93', '0.66', 90.1%, '0.89', '1.53']
    - [no plants at all, potato, '0', '4.41', 91.4%, '3.81', '1.15']
    - ['', weed, '0', '0.66', 90.7%, '0.55', '0.95']
experts:
  title: Where experts disagree
  note: Three phytopathologists marked the rust on each leaf, and the model learns from their majority. The table gives the AUROC for the pixels that some marked and others did not, on 12 photos. Among marked pixels, a *low* probability of rust does better than any uncertainty, at 0.933.
  setup: [agriuq init data/rust --out rust.yaml, agriuq train rust.yaml --set model.family=lite --out runs/rust]
  commands: [python tools/benchmark.py experts runs/rust data/rust/votes]
  hardware: 2 cores of an AMD EPYC (Zen 4)
  settings: [train.colour_cast=0, train.distortion=0]
  tables:
  - - ['', among all pixels, among those that anybody marked]
    - ['`aleatoric`', '0.982', '0.880']
    - ['`epistemic`', '0.964', '0.847']
    - ['the probability of rust, as a baseline', '0.958', '0.067']
gsd:
  title: Another ground sampling distance
  note: Potato's east strip is resampled with GDAL, and agriuq resamples it back to the run's 3 mm per pixel.
  commands: [python tools/benchmark.py gsd runs/potato data/potato/east]
  hardware: 2 cores of an AMD EPYC (Zen 4)
  settings: [train.colour_cast=0, train.distortion=0, method.first_cycle=null, train.rare_sampling=0]
  tables:
  - - [pixels, as they are, twice finer, twice coarser]
    - [mIoU, '0.825', '0.817', '0.812']
methods:
  title: Comparison of methods
  commands: [python tools/study.py run, python tools/study.py methods]
  hardware: four kinds of CPU
  settings: [train.colour_cast=0, train.distortion=0, method.first_cycle=null, train.rare_sampling=0, predict.overlap=84]
  tables:
  - - [peanut, seeds, '`miou`', '`nll`', '`foreground_ece`', '`error_auroc`', '`disagreement`', '`shifted_miou`', '`shifted_ece`']
    - ['`st_lora`', '3', '0.825', '0.088', '0.015', '0.939', '0.010', '0.752', '0.013']
    - ['`full_rank`', '3', '0.821', '0.095', '0.018', '0.936', '0.011', '0.741', '0.021']
    - ['`ddu`', '1', '0.826', '0.085', '0.009', '0.937', '0.000', '0.741', '0.014']
    - ['`snapshot`', '1', '0.825', '0.092', '0.020', '0.935', '0.011', '0.720', '0.023']
    - ['`mc_dropout`', '1', '0.819', '0.098', '0.037', '0.931', '0.009', '0.725', '0.025']
    - ['`lora_ensemble`', '1', '0.832', '0.082', '0.014', '0.945', '0.004', '0.767', '0.009']
    - ['`sve`', '1', '0.831', '0.083', '0.014', '0.944', '0.004', '0.761', '0.010']
    - ['`euler_lora`', '1', '0.832', '0.085', '0.015', '0.940', '0.003', '0.759', '0.012']
    - ['`singular_bnn`', '1', '0.831', '0.082', '0.012', '0.940', '0.001', '0.762', '0.011']
  - - [beans, seeds, '`accuracy`', '`nll`', '`ece`', '`error_auroc`', '`disagreement`', '`shifted_accuracy`', '`shifted_ece`']
    - ['`deep_ensemble`', '2', '0.949', '0.152', '0.038', '0.877', '0.055', '0.861', '0.102']
    - ['`lora_ensemble`', '2', '0.953', '0.151', '0.026', '0.854', '0.048', '0.869', '0.100']
    - ['`sve`', '2', '0.945', '0.212', '0.078', '0.846', '0.076', '0.858', '0.131']
    - ['`singular_bnn`', '3', '0.948', '0.186', '0.033', '0.857', '0.005', '0.869', '0.101']
    - ['`mean_field`', '3', '0.943', '0.195', '0.035', '0.852', '0.007', '0.852', '0.115']
    - ['`euler_lora`', '1', '0.953', '0.164', '0.036', '0.900', '0.033', '0.876', '0.095']
claims:
  title: The papers' claims
  note: '**The data and models differ from the papers'',** and the verdicts apply to the study''s setting only. `seen_` is the mean over the kinds of shift that some augmentation policy applies, and `unseen_` over the others. Intervals are 95%, from a paired jackknife over groups of photos or over the shifts, and include the variation between seeds. AUROCs against wheat come from the first seed, with an assumed interval of ± 0.1. A claim *holds* or *fails* if the whole interval says so. A method matches another if it is worse by at most 0.01, or by 0.03 in accuracy. The five ResNet-18 U-Nets had 500 steps each, but not the default''s Dice loss and exposure augmentation.'
  commands: [python tools/study.py claims]
  hardware: four kinds of CPU
  settings: [train.colour_cast=0, train.distortion=0, method.first_cycle=null, train.rare_sampling=0, predict.overlap=84]
  tables:
  - - [claim, paper, score, ours, difference, verdict]
    - ['**ST-LoRA** matches full fine-tuning (`full_rank`)', '', '`miou`', 0.825 against 0.821, +0.004 ± 0.010, '*holds*']
    - ['', '', '`foreground_ece`', 0.015 against 0.018, -0.003 ± 0.004, '*holds*']
    - [adapting the `mlp` layers beats adapting `attention`, '', '`miou`', 0.825 against 0.823, +0.002 ± 0.006, '*unclear*']
    - ['', '', '`nll`', 0.088 against 0.088, +0.000 ± 0.005, '*unclear*']
    - [an adapted decoder is better calibrated than a frozen one (SegFormer stand-in), '', '`foreground_ece`', 0.022 against 0.021, +0.001 ± 0.024, '*unclear*']
    - [rank 8 is more robust to distribution shift than rank 2, '', '`shifted_miou`', 0.752 against 0.761, -0.008 ± 0.030, '*unclear*']
    - ['', '', '`shifted_ece`', 0.013 against 0.012, +0.001 ± 0.004, '*unclear*']
    - [α/r = 1 is more accurate under distribution shift than α/r = 4, '', '`shifted_miou`', 0.752 against 0.759, -0.006 ± 0.029, '*unclear*']
    - [α/r = 4 is better calibrated under distribution shift than α/r = 1, '', '`shifted_ece`', 0.013 against 0.013, -0.000 ± 0.004, '*unclear*']
    - [one augmentation policy per member beats all policies combined, '', '`seen_miou`', 0.751 against 0.777, -0.026 ± 0.033, '*unclear*']
    - ['', '', '`unseen_miou`', 0.755 against 0.767, -0.013 ± 0.047, '*unclear*']
    - ['', '', '`seen_ece`', 0.014 against 0.012, +0.002 ± 0.006, '*unclear*']
    - ['', '', '`unseen_ece`', 0.011 against 0.010, +0.001 ± 0.004, '*unclear*']
    - [ST-LoRA is more robust to distribution shift than MC dropout, '', '`shifted_miou`', 0.752 against 0.725, +0.027 ± 0.033, '*unclear*']
    - ['', '', '`shifted_ece`', 0.013 against 0.025, -0.012 ± 0.008, '*holds*']
    - [ST-LoRA is more robust to distribution shift than DDU, '', '`shifted_miou`', 0.752 against 0.741, +0.011 ± 0.031, '*unclear*']
    - ['', '', '`shifted_ece`', 0.013 against 0.014, -0.001 ± 0.007, '*unclear*']
    - [ST-LoRA's epistemic uncertainty detects OOD wheat better than DDU's density, 0.998 for images, '`image_auroc`', 0.953 against 0.720, +0.233 ± 0.100, '*holds*']
    - ['', '', '`pixel_auroc`', 0.920 against 0.588, +0.333 ± 0.100, '*holds*']
    - ['**LoRA-Ensemble** is as accurate as a deep ensemble', 0.825 against 0.798, '`accuracy`', 0.953 against 0.949, +0.004 ± 0.039, '*unclear*']
    - [LoRA-Ensemble is better calibrated than a deep ensemble, 0.035 against 0.100, '`ece`', 0.026 against 0.038, -0.012 ± 0.056, '*unclear*']
    - [LoRA-Ensemble's members are more diverse than a deep ensemble's, '', '`disagreement`', 0.048 against 0.055, -0.008 ± 0.045, '*unclear*']
    - ['**SVE** is as well calibrated as a deep ensemble', '', '`ece`', 0.078 against 0.038, +0.040 ± 0.068, '*unclear*']
    - [SVE is as robust to distribution shift as a deep ensemble, '', '`shifted_accuracy`', 0.858 against 0.861, -0.003 ± 0.034, '*unclear*']
    - ['', '', '`shifted_ece`', 0.131 against 0.102, +0.029 ± 0.035, '*unclear*']
    - [SVE is more accurate on a pretrained backbone than on a random one, '', '`accuracy`', 0.945 against 0.602, +0.344 ± 0.073, '*holds*']
    - ['**EulerLoRA** with two adapters matches LoRA-Ensemble with sixteen', '', '`accuracy`', 0.953 against 0.945, +0.008 ± 0.043, '*unclear*']
    - ['', '', '`ece`', 0.036 against 0.017, +0.018 ± 0.088, '*unclear*']
    - [EulerLoRA's stochastic mode beats its deterministic mode, '', '`nll`', 0.164 against 0.183, -0.019 ± 0.142, '*unclear*']
    - ['', '', '`ece`', 0.036 against 0.034, +0.002 ± 0.072, '*unclear*']
    - ['**Singular BNN** is as accurate as a mean-field BNN', '', '`accuracy`', 0.948 against 0.943, +0.005 ± 0.032, '*holds*']
    - [Singular BNN detects OOD wheat and its own errors better than a mean-field BNN, '', '`image_auroc`', 0.908 against 0.915, -0.007 ± 0.100, '*unclear*']
    - ['', '', '`error_auroc`', 0.857 against 0.852, +0.005 ± 0.126, '*unclear*']
    - ['**Our default**, with equal cycles, beats five U-Nets', '', '`miou`', 0.827 against 0.798, +0.029 ± 0.013, '*holds*']
    - ['', '', '`nll`', 0.083 against 0.093, -0.010 ± 0.007, '*holds*']
    - ['', '', '`shifted_ece`', 0.010 against 0.033, -0.023 ± 0.018, '*holds*']
parameter-counts:
  title: The papers' parameter counts
  note: Parameters are counted at the papers' model sizes, without training. The first three rows use ViT-B/32 with 100 classes.
  commands: [python tools/study.py counts, python tools/study.py loading]
  hardware: 2 cores of an AMD EPYC (Zen 4)
  tables:
  - - [claim, paper, ours, verdict]
    - ['LoRA-Ensemble, 16 members: fewer parameters than 16 models', 14×, 14.3×, '*holds*']
    - ['SVE, 4 members: more parameters than one model', under 1%, '0.98%, heads included', '*holds*']
    - ['EulerLoRA, 2 adapters: fewer trained than 16 of LoRA-Ensemble', 69%, 71%, '*holds*']
    - ['Singular BNN: fewer than mean-field, in a transformer of width 256', up to 15×, '11× at r = 15, 20× at r = 8', '*holds*']
    - ['ST-LoRA: from loading to the first prediction, against `full_rank`', far shorter, '0.75 s against 1.44 s, on DINOv2-small with the files cached', '*unclear*']
training-cost:
  title: Training cost on beans
  note: The control is ST-LoRA with no adapters. Its accuracy is 0.867, about 8 points below the other methods.
  commands: ['agriuq sweep configs/beans.yaml --vary method.name=st_lora,lora_ensemble,sve,euler_lora,singular_bnn --split test --out out/beans', 'agriuq train configs/beans.yaml --set ''method.targets=[]'' --out runs/control', agriuq evaluate runs/control --out out/control]
  hardware: one Zen 3 core beside another busy core
  settings: [train.colour_cast=0, train.distortion=0, method.first_cycle=null, train.rare_sampling=0, train.exposure=0]
  tables:
  - - [beans, steps, minutes, intruder dimensions]
    - ['`st_lora`', '200', '4.3', '0.10']
    - ['`lora_ensemble`', '100', '6.0', '0.96']
    - ['`sve`', '100', '7.8', '']
    - ['`euler_lora`', '200', '3.8', '1.41']
    - ['`singular_bnn`', '200', '4.6', '0.39']
    - [control, '200', '2.4', '']
euler-modes:
  title: EulerLoRA's two modes
  note: On 32 test photos, the distance is 29% of the spread, where sampling alone would give 10%.
  commands: [python tools/euler_gap.py out/beans/runs/name=euler_lora data/beans/test]
  hardware: a Zen 3
  settings: [train.colour_cast=0, train.distortion=0, method.first_cycle=null, train.rare_sampling=0, train.exposure=0]
  tables:
  - - ['root mean square, in logits', value]
    - [from the mean of 100 stochastic passes to the deterministic pass, '0.52']
    - [of the passes around their mean, '1.78']
stand-ins:
  title: Stand-ins for the ST-LoRA paper's models
  note: These runs show that both architectures learn peanut, and not how well the real checkpoints would do. This Mask2Former is poorly calibrated, because its set loss does not score the per-pixel probabilities.
  commands: [python tools/stand_ins.py segformer --out runs/stand_ins, python tools/stand_ins.py mask2former --out runs/stand_ins]
  hardware: a Zen 3
  settings: [train.colour_cast=0, train.distortion=0, method.first_cycle=null, train.rare_sampling=0, train.exposure=0]
  tables:
  - - [stand-in, steps, trained parameters, mIoU, ECE, foreground ECE]
    - ['SegFormer-B0, first trained from scratch on Zenkl et al.''s wheat for 400 steps', '800', '154,371', '0.659', '0.006', '0.039']
    - ['a small, new Mask2Former decoder over `microsoft/resnet-50`', '400', '1,207,228', '0.778', '0.062', '0.190']
member-size:
  title: The size of a member
  note: The counts use r = 8, 8 classes and the paper's targets, on random weights. The difference of 193 is in Mask2Former's class layer, which we train in full. The paper reports 5.5 MB and 78×, which its own parameter count does not reach in float32.
  commands: [python tools/dev.py test --slow -s -k papers_size]
  hardware: 2 cores of an AMD EPYC (Zen 4)
  tables:
  - - [model, trained parameters, the authors', full model, member, smaller by]
    - [SegFormer-B2, '602,120', '602,120', 109.5 MB, 2.43 MB, 45×]
    - [Mask2Former Swin-B, '1,984,777', '1,984,584', 427.6 MB, 7.97 MB, 54×]
hectare:
  title: A hectare
  setup: [agriuq distill runs/potato --out runs/potato_student --unlabelled data/potato/east/mosaic.tif, agriuq calibrate runs/potato_student, python -m venv peers && peers/bin/pip install monai rasterio segmentation-models-pytorch]
  commands: [python tools/benchmark.py hectare runs/potato runs/potato_student data/potato/west/mosaic.tif --python peers/bin/python]
  hardware: 2 Zen 5 cores
  tables:
  - - ['', seconds a megapixel, times MONAI's speed, peak GB]
    - ['MONAI with a ResNet-18 U-Net, classes alone', '2.771', '1.0', '2.04']
    - [the ensemble in float32, '2.622', '1.1', '0.90']
    - [the ensemble, '1.571', '1.8', '0.70']
    - ['the student, with --compact', '0.163', '17.0', '0.83']
    - [its bare network, '0.038', '73.3', '']
    - ['the bare reading, on one core', '0.009', '311.2', '']
label-page:
  title: The page of `label`
  note: Potato's west strip is repeated to 1,000 megapixels, and all times but a stroke's count from the command's start. The striped TIFF has no overviews.
  commands: [python tools/benchmark.py opening data/potato/west/mosaic.tif]
  hardware: 2 Zen 5 cores
  tables:
  - - [seconds, until the photo shows, until it can be painted on, until the model has read the field, 'a stroke, median', at most]
    - [COG, '7.5', '7.5', '29.1', '1.5', '2.0']
    - [striped, '7.0', '22.6', '111.8', '1.2', '1.9']
runtimes:
  title: Runtimes and int8
  note: OpenVINO gets the same graphs, with ONNX Runtime's quantisation. int8 passes the run's check on potato. **On peanut it passes for some runs and fails for others,** and the ensemble then gains less.
  setup: [pip install openvino]
  commands: [python tools/benchmark.py runtimes runs/potato, python tools/benchmark.py runtimes runs/potato_student --side 448]
  hardware: 2 cores of an AMD EPYC (Zen 4)
  settings: [train.colour_cast=0, train.distortion=0, method.first_cycle=null, train.rare_sampling=0]
  tables:
  - - [core-seconds per megapixel of tiles; mIoU on 16 tiles, the default ensemble, its student]
    - ['ONNX Runtime, float32', 6.5; 0.825, '**0.29**; 0.800']
    - ['ONNX Runtime, int8', '**3.5**; 0.829', 0.30; 0.797]
    - ['OpenVINO, float32', 6.1; 0.825, 0.42; 0.800]
many-classes:
  title: Memory with many classes
  note: About 1 GB of each figure is torch and the model. `calibrate` holds a byte for each class and pixel of its largest image.
  commands: [python tools/benchmark.py classes --count 200, python tools/benchmark.py classes --count 30 --megapixels 8 --family vit]
  hardware: 2 cores of an AMD EPYC (Zen 4)
  settings: [train.colour_cast=0, train.distortion=0, method.first_cycle=null, train.rare_sampling=0]
  tables:
  - - ['peak GB on synthetic images, with one thread', '`predict`', '`calibrate`']
    - ['200 classes, 2 megapixels, four `lite` members', '1.9', '2.5']
    - ['30 classes, 8 megapixels, the default', '0.9', '2.1']
training-step:
  title: A training step
  note: The default's 700 steps take 4.8 minutes on 2 Zen 5 cores, and would take 25 minutes at the Zen 2's rate. Beside a process that keeps one core busy (`python tools/benchmark.py busy`), the default trains 1.5 to 2 times slower, and `lite` about 3 times.
  commands: [python tools/benchmark.py training configs/peanut.yaml --steps 8]
  hardware: 2 cores of an AMD EPYC (Zen 4)
  settings: [train.colour_cast=0, train.distortion=0, method.first_cycle=null, train.rare_sampling=0]
  tables:
  - - [milliseconds per step, data, forward, backward, optimiser]
    - [float32, '9', '579', '264', '5']
    - [bf16, '8', '313', '127', '5']
    - ['float32, on an older Zen 2 (no bf16)', '19', '1,419', '672', '9']
large-photos:
  title: Large photos
  note: 'The 200 large photos are synthetic: ten of peanut''s, enlarged and repeated. The plan shrinks them by 0.18.'
  commands: [python tools/benchmark.py large configs/peanut.yaml]
  hardware: 2 Zen 3 cores
  settings: [train.colour_cast=0, train.distortion=0]
  tables:
  - - [photos, seconds to the first step, seconds a step, peak GB]
    - ['peanut, as it is', '17', '0.94', '1.8']
    - [20 megapixels each, '95', '0.90', '2.3']
fast-path:
  title: The fast path
  note: The times are in seconds, with the speed-up over the first row in brackets. The default's four members cost 2.2 times as much as one. Float32 and ONNX agree with the plain path to within 1e-5.
  commands: [python tools/benchmark.py segformer --repeats 3, python tools/benchmark.py members runs/peanut data/peanut/images/test --repeats 3]
  hardware: 2 Zen 5 cores
  settings: [train.colour_cast=0, train.distortion=0, method.first_cycle=null, train.rare_sampling=0]
  tables:
  - - [four members, 'SegFormer-B2, on a tile of 512', 'the default, on 504 × 504 pixels', one of the default's members]
    - ['the reference: a loop over peft adapters for SegFormer, the plain path for the default', '10.95', '4.57', '']
    - ['the fast path, float32', 1.84 (**5.9**), 2.18 (2.1), '1.01']
    - ['the fast path, bf16', 1.29 (**8.5**), 1.17 (3.9), '0.54']
    - [ONNX Runtime, '', 2.06 (2.2), '']
distillation:
  title: Knowledge distillation
  note: The student warns about 135 of the 166 wheat photos, where its teacher warns about 165, both without the novelty score's allowance for blur.
  setup: [agriuq distill runs/peanut --out runs/student, agriuq calibrate runs/student]
  commands: [python tools/benchmark.py student runs/peanut runs/student, python tools/benchmark.py student runs/potato runs/potato_student --root data/potato/east]
  hardware: 2 cores of an AMD EPYC (Zen 4)
  settings: [train.colour_cast=0, train.distortion=0, method.first_cycle=null, train.rare_sampling=0]
  tables:
  - - [calibrated, mIoU, foreground ECE, error AUROC, rank correlation of epistemic with the teacher's]
    - ['peanut, the teacher', '0.826', '0.008', '0.941', '']
    - [its student, '0.824', '0.014', '0.935', '0.71']
    - ['potato''s east strip, the teacher from the west one', '0.825', '0.005', '0.990', '']
    - ['its student, which saw the east strip without labels', '0.821', '0.009', '0.989', '0.50']
peers:
  title: From GeoTIFF to GeoTIFF
  note: One ResNet-18 U-Net maps 83 megapixels with a sliding window of 512, start-up included. geoai-py and MONAI write only the classes, and agriuq also six bands of uncertainty. The classes agree on at least 99.84% of the pixels.
  setup: [agriuq train configs/peanut.yaml --set model.family=smp --set method.name=single --set train.steps=200 --out runs/unet, python -m venv peers && peers/bin/pip install geoai-py monai]
  commands: [python tools/benchmark.py peers runs/unet data/peanut/images/test --python peers/bin/python]
  hardware: 2 Zen 5 cores
  settings: [train.colour_cast=0, train.distortion=0, method.first_cycle=null, train.rare_sampling=0, train.exposure=0]
  tables:
  - - ['', overlap, seconds, peak GB, speed relative to MONAI]
    - [geoai-py, '128', '369', '6.3', '0.94']
    - [MONAI, '128', '347', '4.4', '1.00']
    - ['agriuq, float32', '128', '200', '1.6', '**1.74**']
    - ['agriuq, float32', '64, the default', '170', '1.7', '**2.05**']
    - ['agriuq, bf16', '128', '139', '1.5', '2.50']
    - ['agriuq, bf16', '64, the default', '115', '1.5', '3.01']
seams:
  title: Sliding-window seams
  note: The table gives the change in uncertainty, relative to the same pixels when the tile grid is shifted by half a stride. Epistemic uncertainty changes even in the control, because a transformer's prediction for a plant depends on the rest of its tile.
  commands: [python tools/seams.py runs/peanut data/peanut/images/val --picture out/seams.png]
  hardware: 2 cores of an AMD EPYC (Zen 4)
  settings: [train.colour_cast=0, train.distortion=0, method.first_cycle=null, train.rare_sampling=0]
  tables:
  - - [mean total; mean epistemic, 'the default, overlap 42']
    - [within 4 pixels of a tile's edge, +3.9%; +0.7%]
    - [where tiles overlap, +4.1%; +10.4%]
    - ['all, as a control', −2.3%; −8.7%]
ensembles:
  title: What an ensemble is good for
  setup: [agriuq experiment configs/studies/ensembles.yaml --out out/ensembles]
  commands: [python tools/study.py ensembles out/ensembles]
  hardware: one core of an Intel Xeon at 2.6 GHz
  tables:
  - - [scores, mIoU, NLL, shifted mIoU, shifted NLL, shifted ECE, shifted error AUROC]
    - ['`st_lora`', 0.813 ± 0.003, 0.093 ± 0.002, 0.654 ± 0.024, 0.372 ± 0.125, 0.058 ± 0.025, 0.870 ± 0.018]
    - ['`lora`', 0.808 ± 0.003, 0.095 ± 0.000, 0.683 ± 0.007, 0.234 ± 0.014, 0.029 ± 0.005, 0.893 ± 0.009]
    - ['`lora_turned`', 0.813 ± 0.002, 0.092 ± 0.000, 0.687 ± 0.008, 0.224 ± 0.016, 0.029 ± 0.005, 0.896 ± 0.011]
    - ['`deep_ensemble`', 0.800 ± 0.002 †, 0.100 ± 0.001 †, 0.671 ± 0.003, 0.241 ± 0.011, 0.040 ± 0.005, 0.897 ± 0.006]
    - ['`lora_basic`', 0.814 ± 0.003, 0.093 ± 0.002, 0.647 ± 0.032, 0.837 ± 0.814, 0.084 ± 0.052, 0.852 ± 0.044]
  - - [AUROC, 'harmful flights, by `epistemic`', by `total`, by `novelty`, 'wheat photos, by `epistemic`', 'their plants, by `epistemic`', 'their plants, by `total`']
    - ['`st_lora`', 0.819 ± 0.096, 0.796 ± 0.037, 0.815 ± 0.064, 0.961 ± 0.034, 0.764 ± 0.061, 0.806 ± 0.032]
    - ['`lora`', '', 0.768 ± 0.096, 0.813 ± 0.060, '', '', 0.815 ± 0.026]
    - ['`lora_turned`', 0.750 ± 0.089, 0.768 ± 0.096, 0.813 ± 0.060, 0.958 ± 0.028, 0.767 ± 0.024, 0.822 ± 0.022]
    - ['`deep_ensemble`', 0.788 ± 0.033, 0.792 ± 0.023, 0.850 ± 0.007, 0.970 ± 0.021, 0.758 ± 0.064, 0.833 ± 0.019]
    - ['`lora_basic`', '', 0.681 ± 0.138, 0.859 ± 0.063, '', '', 0.788 ± 0.048]
alignment:
  commands: [python tools/benchmark.py alignment runs/potato data/potato/east]
  hardware: one core of an Intel Xeon at 2.6 GHz
  settings: [model.family=lite]
  tables:
  - - [copy, aligned, 'worst error, cm', cover gap in 2 × 2 m, in 0.4 × 2 m, there with --no-align]
    - [moved, 5 of 5, '0.02', '0.04, at most 0.16', '0.05, at most 0.41', '2.81, at most 15.67']
    - [in other light, 5 of 5, '0.02', '0.06, at most 0.23', '0.07, at most 0.56', '5.45, at most 29.50']
    - [and with smaller plants, 5 of 5, '0.03', '', '', '']
    - [and turned by 0.5°, 5 of 5, '0.10', '', '', '']
    - [and on other soil, 5 of 5, '0.40', '', '', '']
continuing:
  title: Continuing on a grown crop
  note: A run from soy's first three dates gets ten later photos, and the other 62 are scored. `continued` is `train --from`, and `quarter` is that with a quarter of the steps, in which the rare grass is not learnt. All figures are IoUs.
  commands: [python tools/benchmark.py continuing data/soy --out out/season]
  hardware: one core of an Intel Xeon at 2.6 GHz
  tables:
  - - [run, steps, 'later photos: mIoU', soy, caruru, grass, 'early test: soy', caruru]
    - [first, '700', '', '', '', '', '0.281', '0.605']
    - [continued, '664', '0.709', '0.883', '0.689', '0.331', '0.275', '0.576']
    - [quarter, '175', '0.600', '0.872', '0.597', '0.000', '0.258', '0.566']
    - [afresh, '700', '0.684', '0.877', '0.639', '0.289', '0.279', '0.564']
dates:
  title: Intervals on each of soy's dates
  note: '`lite` learns four frames of each date, and is calibrated on nine others. The table is of soy''s 90% intervals, in one division of the frames. So few are scored that **on most other divisions some date has under 80% written or under 85% holding.**'
  commands: [python tools/benchmark.py dates data/soy --out out/dates --divisions 0]
  hardware: one core of an Intel Xeon at 2.6 GHz
  tables:
  - - [date, calibration, frames, written, 'of those, hold', 'mean width, in points']
    - ['20221216', own, '5', 100%, 100%, '1.98']
    - ['20221216', pooled, '5', 100%, 100%, '1.82']
    - ['20221221', own, '9', 100%, 100%, '2.00']
    - ['20221221', pooled, '9', 100%, 100%, '2.59']
    - ['20221227', own, '15', 93%, 100%, '4.87']
    - ['20221227', pooled, '15', 100%, 100%, '3.14']
    - ['20230110', own, '12', 83%, 100%, '11.70']
    - ['20230110', pooled, '12', 100%, 100%, '7.48']
    - ['20230114', own, '13', 85%, 91%, '11.05']
    - ['20230114', pooled, '13', 85%, 91%, '11.34']
heights:
  title: Canopy height on synthetic ground
  note: The errors are those of the worst of 16 plots, in centimetres, against the closed form.
  commands: [python tools/benchmark.py heights]
  hardware: one core of an Intel Xeon at 2.6 GHz
  tables:
  - - [ground and flaws, stand, 'from the soil: plots', 'worst median, cm', worst p95, 'from a DTM: plots', worst median, worst p95]
    - [slope, plants, '16', '0.1', '0.1', '16', '0.1', '0.1']
    - [slope, rows, '16', '0.0', '0.1', '16', '0.2', '0.1']
    - [slope, closed, '16', '0.0', '0.1', '16', '0.2', '0.2']
    - [waves of ±10 cm, plants, '16', '0.3', '0.6', '16', '0.1', '0.1']
    - [waves of ±10 cm, rows, '16', '1.0', '1.7', '16', '0.2', '0.2']
    - [waves of ±10 cm, closed, '16', '1.3', '2.1', '16', '0.2', '0.3']
    - [noise of 1 cm, plants, '16', '0.1', '1.7', '16', '0.1', '1.7']
    - [noise of 1 cm, rows, '16', '0.1', '1.7', '16', '0.2', '1.8']
    - [noise of 1 cm, closed, '16', '0.1', '1.7', '16', '0.2', '1.9']
    - [blur of 3 cm, plants, '16', '2.6', '0.1', '16', '2.7', '0.1']
    - [blur of 3 cm, rows, '16', '0.1', '0.1', '16', '0.2', '0.1']
    - [blur of 3 cm, closed, '16', '0.0', '0.1', '16', '0.2', '0.2']
    - [blur of 6 cm, plants, '16', '18.6', '1.0', '16', '18.7', '1.0']
    - [blur of 6 cm, rows, '16', '5.7', '0.2', '16', '5.9', '0.2']
    - [blur of 6 cm, closed, '16', '0.1', '0.1', '16', '0.2', '0.2']
    - [DSM of 6 cm, plants, '16', '0.1', '0.3', '16', '0.2', '0.3']
    - [DSM of 6 cm, rows, '16', '0.1', '0.3', '16', '0.2', '0.3']
    - [DSM of 6 cm, closed, '16', '0.1', '0.3', '16', '0.2', '0.4']
    - [10% of the plants missed, plants, '16', '0.1', '0.1', '16', '0.1', '0.1']
    - [10% of the plants missed, rows, '16', '0.1', '0.0', '16', '0.2', '0.1']
    - [10% of the plants missed, closed, '16', '0.0', '0.0', '16', '0.2', '0.2']
    - [pits in 5% of the soil, plants, '16', '0.1', '0.1', '16', '0.1', '0.1']
    - [pits in 5% of the soil, rows, '16', '0.1', '0.2', '16', '0.2', '0.1']
    - [pits in 5% of the soil, closed, '16', '0.1', '0.2', '16', '0.2', '0.2']
    - ['all of these, with blur of 3 cm', plants, '16', '8.1', '0.8', '16', '8.1', '0.5']
    - ['all of these, with blur of 3 cm', rows, '16', '1.4', '2.4', '16', '0.7', '0.6']
    - ['all of these, with blur of 3 cm', closed, '16', '1.6', '2.7', '16', '0.3', '0.8']
    - [ridges of ±5 cm, plants, '16', '6.2', '9.1', '16', '1.5', '3.6']
    - [ridges of ±5 cm, rows, '16', '3.5', '6.7', '16', '0.6', '3.2']
    - [ridges of ±5 cm, closed, '16', '2.6', '4.2', '16', '1.9', '2.5']
growth-traits:
  title: Traits of synthetic growth curves
  note: Each season has 1,000 plots. The width that is needed is twice the error that 90% of the values keep to. The allowances for interpolation were set on seed 0.
  commands: [python tools/benchmark.py growth-traits --seed 1]
  hardware: one core of an Intel Xeon at 2.6 GHz
  tables:
  - - [season, trait, written, hold, median width, width needed]
    - ['logistic, weekly', cover_max, 99%, 94.9%, '0.106', '0.0774']
    - ['logistic, weekly', cover_max_day, 0%, –, –, –]
    - ['logistic, weekly', cover50_day, 100%, 94.6%, '2.08', '2.06']
    - ['logistic, weekly', decline_day, 0%, –, –, –]
    - ['logistic, weekly', growth_rate_max, 100%, 97.6%, '0.0195', '0.0161']
    - ['logistic, weekly', cover_auc, 100%, 100.0%, '5.18', '1.45']
    - [with senescence, cover_max, 100%, 97.1%, '0.0793', '0.0635']
    - [with senescence, cover_max_day, 100%, 98.8%, '28', '23.3']
    - [with senescence, cover50_day, 100%, 94.3%, '2.08', '2.14']
    - [with senescence, decline_day, 100%, 94.9%, '4.34', '4.13']
    - [with senescence, growth_rate_max, 100%, 97.2%, '0.0199', '0.0158']
    - [with senescence, cover_auc, 100%, 100.0%, '7.31', '1.8']
    - [irregular dates, cover_max, 100%, 95.8%, '0.0793', '0.0623']
    - [irregular dates, cover_max_day, 100%, 99.4%, '30.3', '24.6']
    - [irregular dates, cover50_day, 100%, 94.4%, '3.32', '3']
    - [irregular dates, decline_day, 100%, 93.2%, '5.52', '4.77']
    - [irregular dates, growth_rate_max, 100%, 93.6%, '0.0223', '0.0316']
    - [irregular dates, cover_auc, 100%, 100.0%, '7.64', '2.17']
    - [correlation 0.7, cover_max, 100%, 95.8%, '0.0793', '0.066']
    - [correlation 0.7, cover_max_day, 100%, 100.0%, '30.6', '19.5']
    - [correlation 0.7, cover50_day, 100%, 91.5%, '2.06', '2.26']
    - [correlation 0.7, decline_day, 100%, 100.0%, '4.28', '2.22']
    - [correlation 0.7, growth_rate_max, 100%, 99.9%, '0.0199', '0.0141']
    - [correlation 0.7, cover_auc, 100%, 93.3%, '7.39', '6.62']
    - [correlation 1, cover_max, 100%, 92.6%, '0.0793', '0.0704']
    - [correlation 1, cover_max_day, 100%, 100.0%, '31.9', '6.4']
    - [correlation 1, cover50_day, 100%, 90.3%, '2.08', '2.3']
    - [correlation 1, decline_day, 100%, 100.0%, '4.17', '0.715']
    - [correlation 1, growth_rate_max, 100%, 100.0%, '0.02', '0.0133']
    - [correlation 1, cover_auc, 100%, 87.3%, '7.4', '7.97']
    - [fortnightly, cover_max, 100%, 96.2%, '0.0799', '0.059']
    - [fortnightly, cover_max_day, 100%, 99.6%, '31.1', '25.5']
    - [fortnightly, cover50_day, 100%, 93.5%, '3.94', '3.11']
    - [fortnightly, decline_day, 100%, 90.2%, '5.37', '5.28']
    - [fortnightly, growth_rate_max, 100%, 94.0%, '0.0249', '0.034']
    - [fortnightly, cover_auc, 100%, 100.0%, '7.42', '2.6']
    - [every 3 days, cover_max, 100%, 96.2%, '0.0836', '0.0827']
    - [every 3 days, cover_max_day, 100%, 98.9%, '25.8', '21.9']
    - [every 3 days, cover50_day, 100%, 94.3%, '1.82', '1.95']
    - [every 3 days, decline_day, 100%, 94.5%, '4.81', '5.01']
    - [every 3 days, growth_rate_max, 100%, 98.6%, '0.0226', '0.0133']
    - [every 3 days, cover_auc, 100%, 100.0%, '7.22', '1.16']
    - [noise 0.05, cover_max, 100%, 95.4%, '0.2', '0.168']
    - [noise 0.05, cover_max_day, 100%, 98.8%, '36', '30.7']
    - [noise 0.05, cover50_day, 99%, 93.4%, '4.69', '5.22']
    - [noise 0.05, decline_day, 100%, 95.2%, '16.1', '17.3']
    - [noise 0.05, growth_rate_max, 95%, 96.6%, '0.044', '0.0287']
    - [noise 0.05, cover_auc, 100%, 100.0%, '17.4', '4.38']
    - [noise 0.002, cover_max, 100%, 97.4%, '0.0081', '0.00657']
    - [noise 0.002, cover_max_day, 100%, 99.8%, '14.7', '10.6']
    - [noise 0.002, cover50_day, 100%, 98.7%, '0.804', '0.381']
    - [noise 0.002, decline_day, 100%, 98.8%, '0.944', '0.528']
    - [noise 0.002, growth_rate_max, 100%, 100.0%, '0.0107', '0.0133']
    - [noise 0.002, cover_auc, 100%, 100.0%, '0.896', '0.186']
    - [Gompertz, cover_max, 100%, 96.8%, '0.0776', '0.059']
    - [Gompertz, cover_max_day, 100%, 98.9%, '24.7', '19.2']
    - [Gompertz, cover50_day, 100%, 94.9%, '2.26', '2.27']
    - [Gompertz, decline_day, 100%, 95.8%, '4.18', '3.88']
    - [Gompertz, growth_rate_max, 100%, 97.9%, '0.0208', '0.0162']
    - [Gompertz, cover_auc, 100%, 100.0%, '6.99', '1.78']
    - [ends early, cover_max, 67%, 98.1%, '0.101', '0.0699']
    - [ends early, cover_max_day, 0%, –, –, –]
    - [ends early, cover50_day, 100%, 94.7%, '2.09', '2.06']
    - [ends early, decline_day, 0%, –, –, –]
    - [ends early, growth_rate_max, 99%, 97.7%, '0.0197', '0.0162']
    - [ends early, cover_auc, 100%, 100.0%, '3.36', '1.25']
    - [a fifth without intervals, cover_max, 100%, 97.2%, '0.0795', '0.12']
    - [a fifth without intervals, cover_max_day, 100%, 99.1%, '29.5', '27.9']
    - [a fifth without intervals, cover50_day, 100%, 95.2%, '2.63', '3.18']
    - [a fifth without intervals, decline_day, 100%, 94.9%, '5.43', '7.92']
    - [a fifth without intervals, growth_rate_max, 97%, 96.4%, '0.0214', '0.0189']
    - [a fifth without intervals, cover_auc, 62%, 100.0%, '7.65', '2.73']
table:
  title: From a run to a hectare's table
  setup: [agriuq init data/potato/west --out potato.yaml, agriuq train potato.yaml --out runs/potato, agriuq calibrate runs/potato, git worktree add ../before c3c3b9b]
  commands: [python tools/benchmark.py table runs/potato data/potato/west/mosaic.tif ../before]
  hardware: 2 Zen 5 cores
  tables:
  - - ['', seconds, share of before, peak GB, GB on disk, on the way]
    - ['before, from a tenth', '2078', '1.000', '0.76', '26.9', '51.4']
    - ['the first flight, with distilling', '425', '0.204', '3.07', '2.2', '4.0']
    - [the next flight, '178', '0.086', '1.04', '2.2', '4.0']
    - [a tenth of that flight, '26', '0.012', '0.84', '0.2', '0.4']
finishing:
  title: From strokes to the table
  note: The project has 150 simulated strokes and 30 check windows, and the run is scored on the east strip. Another run of this command gave 210 and 126 seconds.
  setup: [git worktree add ../before c3c3b9b]
  commands: [python tools/benchmark.py finishing data/potato/west data/potato/east ../before --out out/finish]
  hardware: 2 Zen 5 cores
  tables:
  - - [seconds, train, calibrate, predict, plots, in all, mIoU]
    - [before, '161', '14', '21', '5', '202', '0.770']
    - [now, '76', '29', '23', '7', '136', '0.765']
report-page:
  title: The report of a large trial
  note: The trials are synthetic, and have three flights. The times are seconds in Chromium.
  commands: [python tools/benchmark.py report]
  hardware: 2 Zen 5 cores
  tables:
  - - [plots, MB, seconds to open, longest frame in panning, in sorting, in finding]
    - ['300', '4.3', '0.43', '0.02', '0.04', '0.05']
    - ['5,000', '9.4', '0.68', '0.03', '0.05', '0.07']
twenty:
  title: Twenty flights
  note: They are moved copies of potato's east strip. An added flight alone is predicted, and all are measured again.
  commands: [python tools/benchmark.py twenty runs/lite data/potato/east]
  hardware: 2 Zen 5 cores
  settings: [model.family=lite]
  tables:
  - - ['', seconds, in single flights, peak GB]
    - [one flight, '9.6', '1.0', '1.08']
    - [20 flights, '166.7', '17.4', '1.24']
    - [one more, '49.5', '5.2', '1.19']
