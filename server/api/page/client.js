// Calls the server that the page came from. URLs are relative, for a proxy's sake.

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export class Client {
  constructor() {
    this.key = '';
  }

  async modelName() {
    const response = await this.call('v1/models');
    return (await response.json()).data[0].id;
  }

  // Yields the events of a chat's answer. Throws if it fails or breaks off.
  async * chat(fields, signal) {
    const body = JSON.stringify({...fields, stream: true});
    const response = await this.call('v1/chat/completions', {method: 'POST', body, signal});
    for await (const line of lines(response.body)) {
      if (line === 'data: [DONE]') return;
      if (!line.startsWith('data: ')) continue;
      const event = JSON.parse(line.slice('data: '.length));
      if (event.error) throw new ApiError(event.error.code, event.error.message);
      yield event;
    }
    throw new Error('the connection closed before the answer ended');
  }

  async call(path, options = {}) {
    const headers = {'Content-Type': 'application/json'};
    // Authorization is left to a proxy that has a login of its own.
    if (this.key) headers['X-Api-Key'] = this.key;
    const response = await fetch(path, {...options, headers});
    if (response.ok) return response;
    // A proxy's error need not be JSON.
    const message = await response.json()
                        .then((body) => body.error.message)
                        .catch(() => `the server answered with status ${response.status}`);
    throw new ApiError(response.status, message);
  }
}

async function* lines(stream) {
  const reader = stream.pipeThrough(new TextDecoderStream()).getReader();
  let rest = '';
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const parts = (rest + read.value).split('\n');
    rest = parts.pop();
    yield* parts;
  }
}
