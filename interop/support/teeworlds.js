// Teeworlds, with no screen.

import { Program, scratch, UNSEEN } from "./programs.js";

export const SMALL_AND_SILENT = [
  "gfx_fullscreen 0",
  "gfx_screen_width 160",
  "gfx_screen_height 120",
  "gfx_vsync 0",
  "snd_enable 0",
  "cl_show_welcome 0",
];

/** Starts one of the game's programs with console commands. */
export function startTeeworlds(t, program, commands, home = scratch()) {
  const env = { HOME: home, XDG_DATA_HOME: home, ...UNSEEN };
  return new Program(t, "stdbuf", ["-oL", program, ...commands], env);
}
