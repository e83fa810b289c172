import { Code, ConnectError, createClient, type Interceptor } from "@connectrpc/connect";
import { createConnectTransport } from "@connectrpc/connect-web";
import { signal } from "@preact/signals";
import { useEffect, useState } from "preact/hooks";
import { ExtenderService } from "./gen/extender/v1/extender_pb";

const RETRY_MS = 3000;

/** Why the service wants a token; empty while it does not. */
export const needsToken = signal("");

export function setToken(token: string) {
  sessionStorage.setItem("token", token);
  needsToken.value = "";
}

const withToken: Interceptor = (next) => (request) => {
  const token = sessionStorage.getItem("token");
  if (token) request.header.set("Authorization", `Bearer ${token}`);
  return next(request);
};

export const api = createClient(
  ExtenderService,
  createConnectTransport({
    // Relative, so that the page also works behind a proxy's path prefix.
    baseUrl: new URL(".", location.href).href,
    useBinaryFormat: true,
    interceptors: [withToken],
  }),
);

export interface Failure {
  message: string;
  /** The request was at fault, so sending it again will not help. */
  refused: boolean;
}

export function failureOf(thrown: unknown): Failure {
  const error = ConnectError.from(thrown);
  if (error.code === Code.Unauthenticated || error.code === Code.PermissionDenied) {
    needsToken.value = error.rawMessage || "The service wants a token.";
  }
  const refusals = [Code.InvalidArgument, Code.NotFound, Code.ResourceExhausted];
  // fetch throws a TypeError, with a text that differs by browser, when nothing answers.
  const unanswered = error.cause instanceof TypeError || !error.rawMessage;
  return {
    message: unanswered
      ? "The service does not answer."
      : error.rawMessage.replace(/[^.?]$/, "$&."),
    refused: refusals.includes(error.code),
  };
}

export interface Call<Reply> {
  /** The last reply, kept while a newer call runs or fails. */
  reply?: Reply;
  failure?: Failure;
  loading: boolean;
}

/** Calls `send` whenever `inputs` change, and again while the service is away. */
export function useCall<Reply>(
  send: (options: { signal: AbortSignal }) => Promise<Reply>,
  inputs: unknown[],
  { delayMs = 0, everyMs = 0 } = {},
): Call<Reply> {
  const [call, setCall] = useState<Call<Reply>>({ loading: true });
  useEffect(() => {
    const stop = new AbortController();
    const { signal } = stop;
    const attempt = async () => {
      const outcome: Partial<Call<Reply>> = await send({ signal }).then(
        (reply) => ({ reply, failure: undefined }),
        (thrown) => ({ failure: failureOf(thrown) }),
      );
      if (signal.aborted) return;
      setCall((last) => ({ ...last, ...outcome, loading: false }));
      const againMs = outcome.failure && !outcome.failure.refused ? RETRY_MS : everyMs;
      if (againMs) timer = setTimeout(attempt, againMs);
    };
    let timer = setTimeout(attempt, call.reply ? delayMs : 0);
    setCall((last) => ({ ...last, loading: true }));
    return () => {
      clearTimeout(timer);
      stop.abort();
    };
  }, inputs);
  return call;
}
