//! Runs the binary with some functions of the C library replaced.

use std::fs;
use std::process::Command;

use super::{Folder, Proxy, Transport, finish, tollbridge};

/// Starts the proxy on a system that `shim`, which is C, makes out to be another.
pub fn under_shim(shim: &str, arguments: &[&str]) -> (Command, Folder) {
    let folder = Folder::with(&[("shim.c", shim)]);
    let mut cc = Command::new("cc");
    let built =
        finish(cc.args(["-shared", "-fPIC", "-o", "shim.so", "shim.c"]).current_dir(folder.path()));
    assert_eq!(built.code, 0, "{built:?}");
    let mut command = tollbridge(&folder, arguments);
    command.env("LD_PRELOAD", folder.path().join("shim.so"));
    (command, folder)
}

/// The binary, with a resolver that answers every name with the addresses in the file `hosts`.
pub fn with_resolver(listen: Transport, upstream: &str, more: &str, hosts: &str) -> Proxy {
    let resolver = r#"
        #include <arpa/inet.h>
        #include <netdb.h>
        #include <stdio.h>
        #include <stdlib.h>
        int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                        struct addrinfo **next) {
            struct addrinfo **first = next;
            char text[64];
            FILE *hosts = fopen("hosts", "r");
            for (*next = NULL; fscanf(hosts, "%63s", text) == 1; next = &(*next)->ai_next) {
                *next = calloc(1, sizeof **next + sizeof(struct sockaddr_in));
                struct sockaddr_in *address = (void *)(*next + 1);
                (*next)->ai_family = address->sin_family = AF_INET;
                (*next)->ai_addr = (void *)address;
                (*next)->ai_addrlen = sizeof *address;
                inet_pton(AF_INET, text, &address->sin_addr);
            }
            fclose(hosts);
            return *first ? 0 : EAI_NONAME;
        }
        void freeaddrinfo(struct addrinfo *answers) {}"#;
    let (mut command, folder) = under_shim(resolver, &["run", "config.yaml"]);
    folder.write("config.yaml", &Proxy::config(&format!("{listen}://:0"), upstream, more));
    folder.write("hosts", hosts);
    Proxy::start(&mut command, folder)
}

pub fn set_hosts(proxy: &Proxy, hosts: &str) {
    proxy.folder.write("next", hosts);
    fs::rename(proxy.folder.path().join("next"), proxy.folder.path().join("hosts")).unwrap();
}
