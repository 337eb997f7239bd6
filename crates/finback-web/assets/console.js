// The console's script. The master draws the pages; this keeps them current and sends their forms.

import { startEditor } from "./editor.js";
import { startForms } from "./forms.js";
import { startLive } from "./live.js";
import { startPanes } from "./panes.js";
import { startSelection } from "./selection.js";
import { startSignIn } from "./sign-in.js";
import { startTimes } from "./times.js";

document.getElementById("theme")?.addEventListener("click", () => {
  const root = document.documentElement;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  // A cookie, so that the next page is drawn in it from the start.
  document.cookie = `finback-theme=${root.dataset.theme}; Path=/; Max-Age=31536000; SameSite=Lax`;
});

// On a phone the navigation is one row, which may be longer than the screen.
const currentTab = document.querySelector(".side nav a[aria-current]");
if (currentTab instanceof HTMLElement) currentTab.parentElement?.scrollTo(currentTab.offsetLeft - innerWidth / 3, 0);

startTimes();
startPanes();
startForms();
startSignIn();
startSelection();
startLive();
startEditor();
document.documentElement.dataset.ready = "";
