import { computed, signal } from "@preact/signals";

export type Theme = "light" | "dark";

const systemQuery = matchMedia("(prefers-color-scheme: dark)");
const systemIsDark = signal(systemQuery.matches);
systemQuery.addEventListener("change", () => (systemIsDark.value = systemQuery.matches));

const chosen = signal(localStorage.getItem("theme") as Theme | null);

export const theme = computed<Theme>(() => chosen.value ?? (systemIsDark.value ? "dark" : "light"));
theme.subscribe((name) => (document.documentElement.dataset.theme = name));

export function toggleTheme() {
  chosen.value = theme.value === "dark" ? "light" : "dark";
  localStorage.setItem("theme", chosen.value);
}
