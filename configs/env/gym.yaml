# Any Gymnasium environment: env=gym env.id=my_module:MyEnv-v0 env.kwargs.size=9
id: null
