import { render } from "preact";
import { useEffect } from "preact/hooks";
import { needsToken } from "./api";
import { Bandwidth } from "./bandwidth/Bandwidth";
import { Cluster } from "./cluster/Cluster";
import logo from "./logo.svg";
import { Icon } from "./parts/Icon";
import { Pending } from "./Pending";
import { Pools } from "./Pools";
import { lastAddress, route } from "./route";
import { SignIn } from "./SignIn";
import { theme, toggleTheme } from "./theme";
import { Workbench } from "./workbench/Workbench";

const VIEWS = [
  { name: "cluster", title: "Cluster", View: Cluster },
  { name: "pending", title: "Pending", View: Pending },
  { name: "workbench", title: "Workbench", View: Workbench },
  { name: "pools", title: "Pools", View: Pools },
  { name: "bandwidth", title: "Bandwidth", View: Bandwidth },
];

function App() {
  const current = VIEWS.find((view) => view.name === route.value.view) ?? VIEWS[0];
  const otherTheme = theme.value === "dark" ? "light" : "dark";
  useEffect(() => {
    document.title = `${current.title} · xpu-extender`;
  }, [current]);
  return (
    <>
      <header class="top">
        <span class="brand">
          <img src={logo} alt="" width="18" height="18" /> xpu-extender
        </span>
        <nav aria-label="Views">
          {VIEWS.map((view) => (
            <a href={lastAddress(view.name)} aria-current={view === current ? "page" : undefined}>
              {view.title}
            </a>
          ))}
        </nav>
        <button class="icon" aria-label={`Use the ${otherTheme} theme`} onClick={toggleTheme}>
          <Icon name={otherTheme} />
        </button>
      </header>
      {needsToken.value ? <SignIn /> : <current.View />}
    </>
  );
}

render(<App />, document.getElementById("app")!);
