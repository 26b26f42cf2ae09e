site_name: annidx
strict: true
hooks: [docs/hooks.py]
watch: [README.md, CHANGELOG.md, annidx]
exclude_docs: |
  *.py
  __pycache__/
  route_examples.json
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # So the site loads nothing from any other.
  features: [navigation.tabs, navigation.prune, navigation.footer, content.code.copy, search.highlight]

extra_css: [site.css]

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search:
      separator: '[\s\-.,:/()=]+'  # So "build" finds annidx.build.
      pipeline: [trimmer]  # Stop words would hide `get` and `where`, and a stemmer `recall`.
  - openapi:
      output_dir: reference/routes
      models_mode: inline
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options:
              returns_multiple_items: false
            docstring_section_style: list
            inherited_members: true
            line_length: 90
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Guide:
      - guide/start.md
      - guide/searching.md
      - guide/writing.md
      - guide/speed.md
      - guide/larger-than-memory.md
      - guide/text.md
      - guide/documents.md
      - guide/fields.md
      - guide/command-line.md
      - guide/serving.md
      - guide/frameworks.md
      - guide/classifying.md
      - guide/rare-class.md
  - Coming from…: coming-from.md
  - Reference:
      - Python:
          - reference/opening.md
          - reference/index-class.md
          - reference/results.md
          - reference/errors.md
          - reference/classification.md
      - Rules:
          - reference/search.md
          - reference/filters.md
          - reference/text.md
          - reference/fields.md
          - reference/kinds.md
          - reference/durability.md
          - reference/compiling.md
          - reference/limits.md
          - reference/systems.md
      - Command line:
          - reference/command-line.md
          - reference/commands.md
          - reference/files.md
      - HTTP:
          - reference/server.md
          - reference/client.md
          - Routes: reference/openapi.json
      - Other libraries:
          - reference/sklearn.md
          - reference/langchain.md
          - reference/llamaindex.md
          - reference/ray.md
      - reference/plugins.md
  - Internals:
      - internals/overview.md
      - internals/storage.md
      - internals/fields.md
      - internals/cluster.md
      - internals/graph.md
      - internals/trees.md
      - internals/server.md
      - internals/development.md
  - benchmarks.md
  - CHANGELOG.md
