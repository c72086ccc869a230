FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --profile dist --package tokometer

# It has the C library and the root certificates, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/dist/tokometer /usr/local/bin/
COPY LICENSE crates/report/web/vendor/uPlot.LICENSE /usr/share/doc/tokometer/
WORKDIR /home/nonroot
ENTRYPOINT ["tokometer"]
CMD ["--help"]
