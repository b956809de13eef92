# For docker-compose.yml. The alerts and the dashboard rely on the two labels that are set here.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: fanin
    # By DNS, so that `docker compose up --scale join=3` gives three targets.
    dns_sd_configs:
      - {names: [join, accumulator], type: A, port: 9464, refresh_interval: 10s}
      - {names: [api], type: A, port: 8080, refresh_interval: 10s}
    relabel_configs:
      - {target_label: fanin_component, source_labels: [__meta_dns_name]}
      - {target_label: fanin_prefix, replacement: fanin}
