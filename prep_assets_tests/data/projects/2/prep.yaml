store: store
bundles:
  songs:
    kind: tokens
    path: bundles/songs
    manifest: manifests/songs.jsonl
    layout:
      rate_hz: 25
      row_frames: 300
      streams:
      - name: semantic
        folder: semantic
        codebooks: 1
        size: 4000
      - name: coarse
        folder: coarse
        codebooks: 3
        size: 2048
    random_offset: false
    scores:
    - manifests/mos.csv
  talks:
    kind: audio
    path: bundles/talks
    manifest: manifests/talks.jsonl
    codec:
      model: prep_assets.codecs.demo:DemoCodec
    task: speech
    parts: 2
datasets:
  music:
    bundles:
    - songs
  all:
    bundles:
    - songs
    dedupe: similar
  speech:
    bundles:
    - talks
  all_speech:
    bundles:
    - talks
