# The controller's image. From the top of a checkout:
#   make wheel && docker build --file examples/kubernetes/Dockerfile --tag aliquot dist
# Nodes get this Python for their helpers, so it must be one built for glibc.
FROM python:3.12-slim
RUN --mount=target=/dist \
    pip install --no-cache-dir "$(ls -t /dist/aliquot-*.whl | head -n 1)[kubernetes,postgres,s3]"
RUN useradd --uid 1000 --user-group admin && install -d -o admin -g admin /data
USER 1000:1000
ENV ALIQUOT_HOME=/data
EXPOSE 8765
CMD ["aliquot", "serve", "--ip", "0.0.0.0"]
