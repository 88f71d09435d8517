// Settings for Minetest, as the text of a minetest.conf.

const text = (settings) => Object.entries(settings).map(([name, value]) => `${name} = ${value}\n`).join("");

/** A server on loopback that no list hears of, and that lets clients have mods. */
export const serverSettings = (more) =>
  text({ server_announce: false, ipv6_server: false, bind_address: "127.0.0.1", csm_restriction_flags: 0, ...more });

/** A client that is cheap to draw, and loads its own mods. */
export const clientSettings = (more) =>
  text({
    ...{ screen_w: 160, screen_h: 120, fps_max: 10, fps_max_unfocused: 10, viewing_range: 20 },
    ...{ enable_sound: false, enable_shaders: false, enable_clouds: false, enable_client_modding: true },
    ...more,
  });
