import { needsToken, setToken } from "./api";

export function SignIn() {
  const submit = (event: SubmitEvent) => {
    event.preventDefault();
    const form = new FormData(event.currentTarget as HTMLFormElement);
    setToken(String(form.get("token")).trim());
  };
  return (
    <main class="document">
      <form class="card sign-in" onSubmit={submit}>
        <h1>Sign in</h1>
        <p class="faint">{needsToken.value}</p>
        <label class="field">
          Kubernetes bearer token
          <input name="token" type="password" autocomplete="off" pattern="\s*[!-~]+\s*" required />
        </label>
        <button class="primary">Continue</button>
        <p class="faint small">The token is kept in this tab only.</p>
      </form>
    </main>
  );
}
