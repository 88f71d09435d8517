// On a `lan` route, shows the link to send to friends, who is in the room, and why the page is not.

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {TollbridgeLan} lan */
export function showParty(lan) {
  offerLink(lan);
  lan.onchange = () => showMembers(lan);
  showMembers(lan);
  // The game listens to the whole window, and would keep these keys from the link and the button.
  for (const type of ["keydown", "keypress"]) element("party").addEventListener(type, (event) => event.stopPropagation());
  element("canvas").addEventListener("pointerdown", () => element("canvas").focus());
  document.addEventListener("pointerlockchange", () => element("party").classList.toggle("playing", Boolean(document.pointerLockElement)));
  element("party").hidden = false;
}

/** @param {TollbridgeLan} lan */
function offerLink(lan) {
  const link = new URL(lan.link);
  // The query has this player's name and resolution, which are not for the friends.
  link.search = "";
  const field = /** @type {HTMLInputElement} */ (element("link"));
  field.value = link.href;
  element("copy").addEventListener("click", async () => {
    field.select();
    // A page that is on neither HTTPS nor loopback has no `navigator.clipboard`.
    const isCopied = await (navigator.clipboard?.writeText(link.href).then(() => true, () => false) ?? document.execCommand("copy"));
    element("copy").textContent = isCopied ? "Copied" : "Press Ctrl-C";
    if (isCopied) element("canvas").focus();
  });
}

/** @param {TollbridgeLan} lan */
function showMembers({ address, members, error }) {
  const names = members.map((member) => (member === address ? `${member} (you)` : member));
  element("members").textContent = error ? explain(error) : address ? `In the room: ${names.join(", ")}` : "Joining the room";
  element("members").classList.toggle("error", Boolean(error));
}

/** @param {NonNullable<TollbridgeLan["error"]>} error */
function explain({ reason, explanation }) {
  return reason === "room_full" ? "The room is full. You will join it when somebody leaves." : `You are not in the room: ${explanation || reason}`;
}
